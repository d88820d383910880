package allocation_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// newSharePod returns a pod that requests memoryMiB on each of gpuCount GPUs.
func newSharePod(name string, gpuCount, memoryMiB int, extraLimits ...podinfotest.Limit) podinfotest.Pod {
	return podinfotest.NewGPUPod(name, gpuCount, append(extraLimits, podinfotest.NewGPUMemoryLimit(memoryMiB))...)
}

func newSharingNode(t *testing.T, presetName string) *allocationtest.Node {
	return allocationtest.New(t, presetName, allocation.Config{Sharing: apis.SharingTrusted})
}

func TestMemoryLimitGetsWholeGPUsWithSharingOff(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	first := node.RunPod(newSharePod("a", 1, 1000)).Result
	second := node.RunPod(newSharePod("b", 1, 1000)).Result
	assert.Zero(t, first.MemoryMiB)
	assert.False(t, first.EnforceMemoryLimit)
	assert.NotEqual(t, first.GPUs, second.GPUs)
}

func TestSharesFollowDevicePolicy(t *testing.T) {
	node := newSharingNode(t, "t4-4")
	first := node.RunPod(newSharePod("a", 1, 1000)).Result
	assert.Equal(t, 1000, first.MemoryMiB)
	assert.Equal(t, first.GPUs, node.RunPod(newSharePod("binpack", 1, 1000)).Result.GPUs)
	spreadPod := newSharePod("spread", 1, 1000).WithAnnotation(apis.AnnotationDevicePolicy, "spread")
	assert.NotEqual(t, first.GPUs, node.RunPod(spreadPod).Result.GPUs)
}

func TestSharesFollowTopologyMode(t *testing.T) {
	node := newSharingNode(t, "bridge-pairs")
	node.RunPod(node.RestrictToGPUs(newSharePod("a", 1, 1000), 3))
	node.RunPod(node.RestrictToGPUs(newSharePod("b", 1, 500), 4))
	actual := node.RunPod(newSharePod("pair", 2, 1000).WithTopologyMode("link-strict")).Result
	assert.Equal(t, topology.NewGPUSet(2, 3), actual.Indexes)
}

func TestSharesDoNotOvercommitGPU(t *testing.T) {
	node := newSharingNode(t, "t4-4")
	node.RunPod(newSharePod("a", 4, 15000, podinfotest.NewLimit(apis.ResourceVGPUCores, 60)))
	for _, pod := range []podinfotest.Pod{
		newSharePod("excess-memory", 1, 361),
		newSharePod("excess-cores", 1, 1, podinfotest.NewLimit(apis.ResourceVGPUCores, 41)),
	} {
		t.Run(pod.Name, func(t *testing.T) {
			node.AddPods(pod)
			assert.ErrorContains(t, node.GetPodStatus(pod).AllocationError, "for a share of")
		})
	}
	exactFit := node.RunPod(newSharePod("exact-fit", 1, 360, podinfotest.NewLimit(apis.ResourceVGPUCores, 40)))
	assert.Zero(t, node.GetSnapshot().RemainingCapacity[exactFit.Result.Indexes.Lowest()])
}

func TestInitContainerShareIsNotAddedToAppContainerShare(t *testing.T) {
	node := newSharingNode(t, "t4-4")
	pod := newSharePod("a", 1, 10000).
		WithInitContainer("init", podinfotest.NewGPULimit(1), podinfotest.NewGPUMemoryLimit(12000))
	node.AddPods(pod)
	require.Equal(t, 1, node.GetPodGPUs(pod).Len())
	assert.Equal(t, 15360-12000, node.GetSnapshot().RemainingCapacity[node.GetPodGPUs(pod).Lowest()].MemoryMiB)
}

func TestWholeGPUIsNeverShared(t *testing.T) {
	testCases := []struct {
		name string
		pod  podinfotest.Pod
	}{
		{"no memory limit", podinfotest.NewGPUPod("whole", 1)},
		{"isolation: gpu", newSharePod("whole", 1, 1).WithAnnotation(apis.AnnotationIsolation, "gpu")},
		{"nvidia.com/gpu", newSharePod("whole", 1, 1, podinfotest.NewLimit(apis.ResourceGPU, 1))},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := newSharingNode(t, "t4-4")
			sharedGPUs := node.RunPod(newSharePod("earlier", 3, 1)).Result.Indexes
			assert.Equal(t, node.Machine().AllGPUs()&^sharedGPUs, node.RunPod(testCase.pod).Result.Indexes)
			laterPod := newSharePod("later", 4, 1)
			node.AddPods(laterPod)
			assert.Error(t, node.GetPodStatus(laterPod).AllocationError)
		})
	}
}

func TestRestartedContainerKeepsShareAfterSharingIsDisabled(t *testing.T) {
	testCases := []struct {
		name             string
		sharing          apis.Sharing
		expectedEnforced bool
	}{
		{"trusted", apis.SharingTrusted, false},
		{"enforced", apis.SharingEnforced, true},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{Sharing: testCase.sharing})
			pod := newSharePod("a", 1, 1000)
			original := node.RunPod(pod)
			assert.Equal(t, testCase.expectedEnforced, original.Result.EnforceMemoryLimit)
			node.RestartAgent(nil)
			node.UpdateConfig(allocation.Config{})
			node.StopContainer(original, allocation.ExitFailed)
			restarted := node.StartContainer(pod, "main")
			assert.Equal(t, original.Result.Allocation, restarted.Result.Allocation)
			assert.Equal(t, original.Result.EnforceMemoryLimit, restarted.Result.EnforceMemoryLimit)
		})
	}
}
