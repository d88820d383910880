package allocation

import (
	"errors"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Share is a part of one GPU: its memory in MiB and its cores in percent.
type Share struct{ MemoryMiB, Cores int }

// gpuUsage is a sum of allocations. Adding to a copy does not modify the original.
type gpuUsage struct {
	// wholeGPUs are allocated as whole GPUs, and sharedGPUs have at least one share.
	wholeGPUs, sharedGPUs topology.GPUSet
	// shares has the sum of the shares of each GPU, by GPU index.
	shares [topology.MaxGPUCount]Share
	// pods lists the pods that have at least one GPU.
	pods []*podinfo.Pod
}

func (u *gpuUsage) getAllocatedGPUs() topology.GPUSet { return u.wholeGPUs | u.sharedGPUs }

// addPod adds the peak usage of a pod's containers. allocations has one element for each of pod.Containers.
func (u *gpuUsage) addPod(pod *podinfo.Pod, allocations []allocationState) {
	podGPUs := getAllocatedGPUs(allocations)
	if podGPUs == 0 {
		return
	}
	u.pods = append(slices.Clip(u.pods), pod)
	for _, allocation := range allocations {
		if allocation.MemoryMiB == 0 {
			u.wholeGPUs |= allocation.gpuSet
		}
	}
	for gpuIndex := range podGPUs.All() {
		getShare := func(containerIndex int) Share {
			if !allocations[containerIndex].gpuSet.Has(gpuIndex) {
				return Share{}
			}
			return allocations[containerIndex].getShare()
		}
		u.addShare(topology.NewGPUSet(gpuIndex), Share{
			MemoryMiB: pod.ComputePeak(func(containerIndex int) int { return getShare(containerIndex).MemoryMiB }),
			Cores:     pod.ComputePeak(func(containerIndex int) int { return getShare(containerIndex).Cores }),
		})
	}
}

// addShare adds share to each GPU of gpuSet. A share.MemoryMiB of 0 adds them as whole GPUs.
func (u *gpuUsage) addShare(gpuSet topology.GPUSet, share Share) {
	if share.MemoryMiB == 0 {
		u.wholeGPUs |= gpuSet
		return
	}
	u.sharedGPUs |= gpuSet
	for gpuIndex := range gpuSet.All() {
		u.shares[gpuIndex].MemoryMiB += share.MemoryMiB
		u.shares[gpuIndex].Cores += share.Cores
	}
}

// getRemainingCapacity returns the part of a GPU that is available for
// shares. It is zero if the GPU is unhealthy or allocated as a whole GPU.
func (u *gpuUsage) getRemainingCapacity(machine *topology.Machine, gpuIndex int) Share {
	if u.wholeGPUs.Has(gpuIndex) || machine.GPUs[gpuIndex].Fault != "" {
		return Share{}
	}
	return Share{
		MemoryMiB: machine.GPUs[gpuIndex].MemoryMiB - u.shares[gpuIndex].MemoryMiB,
		Cores:     100 - u.shares[gpuIndex].Cores,
	}
}

// getFreeGPUs returns the healthy GPUs that have capacity for share.
// For the zero Share, it returns the healthy GPUs that have no allocation.
func (u *gpuUsage) getFreeGPUs(machine *topology.Machine, share Share) topology.GPUSet {
	if share.MemoryMiB == 0 {
		return machine.HealthyGPUs() &^ u.getAllocatedGPUs()
	}
	var freeGPUs topology.GPUSet
	for gpuIndex := range machine.GPUs {
		remaining := u.getRemainingCapacity(machine, gpuIndex)
		if remaining.MemoryMiB >= share.MemoryMiB && remaining.Cores >= share.Cores {
			freeGPUs = freeGPUs.With(gpuIndex)
		}
	}
	return freeGPUs
}

// checkNodeIsolation returns an error if pod violates node isolation with a pod that has GPUs.
// Pod anti-affinity is not sufficient, because a pod that sets spec.nodeName bypasses the scheduler.
func (u *gpuUsage) checkNodeIsolation(pod *podinfo.Pod) error {
	if slices.ContainsFunc(u.pods, pod.ViolatesNodeIsolation) {
		return errors.New("a GPU pod of another namespace is on this node, " +
			"and one of the two pods requests isolation: node")
	}
	return nil
}

// computeUsage sums the prepared claims and the allocations of the pods for which isExcluded is false.
func (m *Manager) computeUsage(isExcluded func(*podState) bool) gpuUsage {
	var usage gpuUsage
	for _, claim := range m.claims {
		usage.wholeGPUs |= m.machine.FindGPUsByUUID(claim.listAllocatedUUIDs())
	}
	for _, state := range m.podStates {
		if !isExcluded(state) {
			usage.addPod(state.pod, state.allocations)
		}
	}
	return usage
}
