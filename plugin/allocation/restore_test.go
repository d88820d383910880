package allocation_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestRestoreFromAnnotationsOnly(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pinned := node.RunPod(node.RestrictToGPUs(allocationtest.NewPinnedPod("pinned", 1, 4), 3))
	terminated := node.RunPodOnGPUs("terminated", 0, 1, 2)
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	node.TerminatePod(terminated)

	assert.Empty(t, node.RestartAgent(nil))
	assert.Equal(t, pinned.Result.CPUs, pinned.CPUs)
	assert.Equal(t, cpuOnly.Result.CPUs, cpuOnly.CPUs)
	next := node.RunPod(allocationtest.NewPinnedPod("next", 3, 40))
	assert.Equal(t, topology.NewGPUSet(0, 1, 2), next.Result.Indexes)
	assert.Zero(t, node.GetCPUs(next).Intersection(node.GetCPUs(pinned)).Size())
}

func TestRestoreExitedContainerFromCheckpoint(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	other := node.RunPod(allocationtest.NewPinnedPod("other", 3, 6))
	pod := allocationtest.NewPinnedPod("a", 1, 4)
	original := node.RunPod(pod)
	node.TerminatePod(other)
	node.StopContainer(original, allocation.ExitFailed)

	node.RestartAgent(new(node.GetCheckpoint()))
	restarted := node.StartContainer(pod, "main")
	assert.Equal(t, original.Result.GPUs, restarted.Result.GPUs)
	assert.Equal(t, original.Result.CPUs, restarted.Result.CPUs)
}

func TestAnnotationsAndAPIOverrideStaleCheckpoint(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("reallocated", 1).WithInitContainer("init", podinfotest.NewGPULimit(1))
	original := node.RunPod(pod)
	deleted := node.RunPodOnGPUs("deleted", 3)
	staleCheckpoint := new(node.GetCheckpoint())
	node.TerminatePod(deleted)
	node.SetUnhealthyGPUs(original.Result.Indexes.Lowest())
	node.StopContainer(original, allocation.ExitFailed)
	restarted := node.StartContainer(pod, "main")
	node.SetUnhealthyGPUs()
	node.RestartAgent(staleCheckpoint)
	assert.Equal(t, restarted.Result.Indexes, node.GetSnapshot().AllocatedGPUs)

	newOwner := node.RunPodOnGPUs("new-owner", original.Result.Indexes.Lowest())
	node.StopContainer(restarted, allocation.ExitFailed)
	node.RestartAgent(staleCheckpoint)
	assert.Zero(t, node.StartContainer(pod, "main").Result.Indexes&newOwner.Result.Indexes)
}

func TestSynchronizeReleasesPodDeletedDuringAgentDowntime(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	owner := node.RunPod(allocationtest.NewPinnedPod("owner", 1, 4))
	delete(node.Containers, owner.ID)
	delete(node.Pods, owner.PodUID)
	node.RestartAgent(new(node.GetCheckpoint()))
	assert.Equal(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly))
	assert.Zero(t, node.GetSnapshot().AllocatedGPUs)
}

func TestSynchronizeRejectsAnnotationExceedingSpec(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	singleGPU := node.RunPod(podinfotest.NewGPUPod("single-gpu", 1))
	forged := &allocation.Allocation{GPUs: node.Machine().ListUUIDs(node.Machine().AllGPUs())}
	cpuOnly.Allocation = forged
	singleGPU.Allocation = forged
	assert.Equal(t, []allocation.RuntimeContainer{singleGPU.RuntimeContainer}, node.RestartAgent(nil))
	assert.Equal(t, 1, node.GetSnapshot().AllocatedGPUs.Len())
}

func TestSynchronizeStopsUnannotatedContainerOnlyIfPluginIsRequired(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	unmutatedPod := podinfotest.New("unmutated").WithContainer("main", podinfotest.NewGPULimit(1))
	mutated := node.RunPod(podinfotest.NewGPUPod("mutated", 1))
	unmutated := node.RunPod(unmutatedPod)
	mutated.Allocation = nil
	unmutated.Allocation = nil

	assert.Equal(t, []allocation.RuntimeContainer{mutated.RuntimeContainer}, node.RestartAgent(nil))
	assert.ErrorContains(t, node.GetSnapshot().GetUnavailableReason(), "default/unmutated")
	node.StopContainer(unmutated, allocation.ExitFailed)
	assert.Len(t, node.StartContainer(unmutatedPod, "main").Result.GPUs, 1,
		"the restarted container has no ExternalPodKey, so the manager allocates its GPU")
	assert.NoError(t, node.GetSnapshot().GetUnavailableReason())
}

func TestOrphanedContainersKeepGPUsUntilStopped(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithContainer("second", podinfotest.NewGPULimit(2))
	first := node.RunPod(pod)
	second := node.StartContainer(pod, "second")
	node.DeletePod(pod)
	node.RestartAgent(nil)
	node.ReconnectRuntime()
	assert.Equal(t, first.Result.Indexes|second.Result.Indexes, node.GetSnapshot().AllocatedGPUs)
	node.StopContainer(first, allocation.ExitFailed)
	node.StopContainer(second, allocation.ExitFailed)
	assert.Empty(t, node.GetSnapshot().Pods)
}

func TestOrphanedContainerKeepsExclusiveCPUsUntilStopped(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	pod := allocationtest.NewPinnedPod("a", 1, 4)
	container := node.RunPod(pod)
	node.DeletePod(pod)
	node.RestartAgent(nil)
	assert.Equal(t, container.Result.CPUs, container.CPUs)
	node.StopContainer(container, allocation.ExitFailed)
	assert.Equal(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly))
}

func TestSetPodAfterSynchronizeKeepsRestoredAllocations(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithContainer("another", podinfotest.NewGPULimit(2))
	original := node.RunPod(pod)
	node.StartContainer(pod, "another")
	node.DeletePod(pod)
	node.RestartAgent(nil)
	node.AddPods(pod)
	node.StopContainer(original, allocation.ExitFailed)
	assert.Equal(t, original.Result.GPUs, node.StartContainer(pod, "main").Result.GPUs)
}

func TestSetMachineKeepsUUIDsWhenGPUsAreRenumbered(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	container := node.RunPodOnGPUs("a", 2)
	machine := topology.New("without GPU 0", node.Machine().GPUs[1:], nil)
	machine.CPUTopology = node.Machine().CPUTopology
	node.SetMachine(machine)
	assert.Equal(t, topology.NewGPUSet(1), node.GetSnapshot().AllocatedGPUs)
	node.RestartAgent(nil)
	node.StopContainer(container, allocation.ExitFailed)
	assert.Equal(t, container.Result.GPUs, node.StartContainer(node.Pods[container.PodUID], "main").Result.GPUs)
}

func TestGPUMissingAtAgentStartRemainsAllocated(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.RunPodOnGPUs("a", 1)
	healthyMachine := node.Machine()
	degradedMachine := healthyMachine.Clone()
	degradedMachine.GPUs[1] = topology.GPU{
		Minor:      topology.UnknownMinor,
		NUMANodeID: topology.UnknownNUMA,
		Fault:      "not responding",
	}
	node.SetMachine(degradedMachine)
	assert.Empty(t, node.RestartAgent(nil))
	node.SetMachine(healthyMachine)
	assert.Equal(t, topology.NewGPUSet(0, 2, 3), node.GetSnapshot().FreeGPUs)
}
