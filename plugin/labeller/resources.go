package labeller

import (
	"math"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// coresPerGPU is the nvidia.com/vgpu-cores quantity of one GPU. The resource is a percentage.
const coresPerGPU = 100

type resourceQuantities = map[v1.ResourceName]nodepatch.ResourceQuantity

// getTopologyResources maps each topology resource to the strict constraint of the pods that request it.
func getTopologyResources() map[v1.ResourceName]gpualloc.Request {
	return map[v1.ResourceName]gpualloc.Request{
		apis.ResourceNUMAGPUs:   {Mode: gpualloc.ModeNUMAStrict},
		apis.ResourceNVLinkGPUs: {Mode: gpualloc.ModeLinkStrict},
		apis.ResourceRDMAGPUs:   {NIC: gpualloc.NICNearStrict},
	}
}

// buildResources returns the extended resources to advertise. No quantity is 0 or below the pods' current requests.
func buildResources(snapshot allocation.Snapshot, advertiseNvidiaGPU bool) resourceQuantities {
	requests := sumPodRequests(snapshot)
	quantities := buildGPUResources(snapshot, requests, advertiseNvidiaGPU)
	vgpuCount := quantities[apis.ResourceVGPUNumber].Value
	addTopologyResources(quantities, snapshot, requests, vgpuCount)
	if requests.preemptorRequest != nil {
		// Subtract the free GPUs that the preemptor cannot use, so that the scheduler keeps evicting pods
		// until a suitable group is free. The nomination already keeps other pods off this node.
		usableGPUs := snapshot.GPUAllocator.FindLargestGroup(*requests.preemptorRequest, getGPUsWithCapacity(snapshot))
		quantities[apis.ResourceVGPUNumber] = nodepatch.ResourceQuantity{
			Value: min(vgpuCount, requests.projected[apis.ResourceVGPUNumber]+int64(usableGPUs.Len())),
		}
	}
	for name, quantity := range quantities {
		quantity.Value = max(quantity.Value, requests.current[name])
		if quantity.Value == 0 {
			delete(quantities, name)
		} else {
			quantities[name] = quantity
		}
	}
	return quantities
}

// buildGPUResources returns the GPU count, memory and cores resources.
func buildGPUResources(
	snapshot allocation.Snapshot, requests requestTotals, advertiseNvidiaGPU bool,
) resourceQuantities {
	isExclusive := snapshot.Sharing == apis.SharingOff
	var values resourceValues
	if isExclusive {
		values = computeExclusiveCapacity(snapshot)
	} else {
		values = computeSharedCapacity(snapshot, requests)
	}
	if advertiseNvidiaGPU {
		values[apis.ResourceGPU] = int64(getAdvertisedGPUs(snapshot).Len())
	}
	quantities := resourceQuantities{}
	for name, value := range values {
		quantities[name] = nodepatch.ResourceQuantity{
			Value:               value,
			MaxInFlightRequests: math.MaxInt64,
			IsStatic:            isExclusive || name == apis.ResourceGPU,
		}
	}
	return quantities
}

// addTopologyResources sets each topology resource to its projected requests plus the size of the largest
// available group that satisfies its constraint. vgpuCount is the quantity of nvidia.com/vgpu-number.
func addTopologyResources(
	quantities resourceQuantities, snapshot allocation.Snapshot, requests requestTotals, vgpuCount int64,
) {
	availableGPUs := getGPUsWithCapacity(snapshot)
	unrequestedGPUCount := vgpuCount - requests.current[apis.ResourceVGPUNumber]
	for name, constraint := range getTopologyResources() {
		largestGroup := snapshot.GPUAllocator.FindLargestGroup(constraint, availableGPUs)
		value := requests.projected[name] + int64(largestGroup.Len())
		// If the available GPUs form one group, or are limited for a preemptor, nvidia.com/vgpu-number alone
		// enforces the constraint. Advertising every eligible GPU then lets the scheduler preempt
		// on a full node, and lets Cluster Autoscaler use the node as a template.
		if largestGroup == availableGPUs || requests.preemptorRequest != nil {
			value = max(value, countEligibleGPUs(snapshot.GPUAllocator, constraint))
		}
		quantities[name] = nodepatch.ResourceQuantity{
			Value:               value,
			MaxInFlightRequests: requests.current[name] + unrequestedGPUCount,
		}
	}
}

// computeExclusiveCapacity returns the total capacity of a node without GPU sharing.
func computeExclusiveCapacity(snapshot allocation.Snapshot) resourceValues {
	machine := snapshot.GPUAllocator.Machine()
	values := resourceValues{}
	for gpuIndex := range getAdvertisedGPUs(snapshot).All() {
		values[apis.ResourceVGPUNumber]++
		values[apis.ResourceVGPUMemory] += int64(machine.GPUs[gpuIndex].MemoryMiB)
		values[apis.ResourceVGPUCores] += coresPerGPU
	}
	values[apis.ResourceWholeGPUs] = values[apis.ResourceVGPUNumber]
	return values
}

// computeSharedCapacity returns the projected requests plus the remaining capacity of the GPU with the most free
// memory. With a sum over all GPUs, the scheduler could bind a pod whose share fits on no single GPU.
func computeSharedCapacity(snapshot allocation.Snapshot, requests requestTotals) resourceValues {
	var maxRemaining allocation.Share
	for _, remaining := range snapshot.RemainingCapacity {
		if remaining.MemoryMiB > maxRemaining.MemoryMiB {
			maxRemaining = remaining
		}
	}
	projected := requests.projected
	return resourceValues{
		apis.ResourceVGPUNumber: projected[apis.ResourceVGPUNumber] + int64(getGPUsWithCapacity(snapshot).Len()),
		apis.ResourceVGPUMemory: projected[apis.ResourceVGPUMemory] + int64(maxRemaining.MemoryMiB),
		apis.ResourceVGPUCores:  projected[apis.ResourceVGPUCores] + int64(maxRemaining.Cores),
		apis.ResourceWholeGPUs:  projected[apis.ResourceWholeGPUs] + int64(snapshot.FreeGPUs.Len()),
	}
}

// getAdvertisedGPUs returns the healthy GPUs, and the unhealthy GPUs that are still allocated,
// because the scheduler and kubelet still count the requests of their pods.
func getAdvertisedGPUs(snapshot allocation.Snapshot) topology.GPUSet {
	return snapshot.GPUAllocator.Machine().HealthyGPUs() | snapshot.AllocatedGPUs
}

// getGPUsWithCapacity returns the free GPUs and, on a sharing node, the GPUs with unallocated memory.
func getGPUsWithCapacity(snapshot allocation.Snapshot) topology.GPUSet {
	gpus := snapshot.FreeGPUs
	for gpuIndex, remaining := range snapshot.RemainingCapacity {
		if snapshot.Sharing != apis.SharingOff && remaining.MemoryMiB > 0 {
			gpus = gpus.With(gpuIndex)
		}
	}
	return gpus
}

// countEligibleGPUs counts the healthy GPUs, allocated or not, that can be part of a group that satisfies constraint.
func countEligibleGPUs(allocator *gpualloc.Allocator, constraint gpualloc.Request) int64 {
	var gpuCount int64
	for gpuIndex := range allocator.Machine().HealthyGPUs().All() {
		gpuCount += int64(allocator.FindLargestGroup(constraint, topology.NewGPUSet(gpuIndex)).Len())
	}
	return gpuCount
}
