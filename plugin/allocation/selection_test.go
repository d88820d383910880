package allocation_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestAllocateContainerSelectsBestFreeGPUs(t *testing.T) {
	node := allocationtest.New(t, "bridge-pairs", allocation.Config{})
	node.RunPodOnGPUs("first", 0)
	actual := node.RunPod(podinfotest.NewGPUPod("pair", 2)).Result
	assert.Equal(t, topology.NewGPUSet(2, 3), actual.Indexes)
	assert.Equal(t, node.Machine().ListUUIDs(actual.Indexes), actual.GPUs)
	assert.Contains(t, actual.Reason, "NV4")
}

func TestAllocateContainerWithoutGPULimit(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnlyPod := node.RestrictToGPUs(newCPUOnlyPod("cpu-only").WithTopologyMode("link").WithRequiredPlugins(), 0, 1)
	assert.Empty(t, node.RunPod(cpuOnlyPod).Result.GPUs)

	gpuPod := node.RestrictToGPUs(podinfotest.NewGPUPod("one", 1).WithContainer("sibling"), 0, 1, 2, 3)
	assert.Len(t, node.RunPod(gpuPod).Result.GPUs, 1)
	assert.Empty(t, node.StartContainer(gpuPod, "sibling").Result.GPUs)
	assert.Empty(t, node.StartContainer(gpuPod, "ephemeral").Result.GPUs)
}

func TestAllocateContainerWithUnsatisfiableRequest(t *testing.T) {
	testCases := []struct {
		name          string
		pod           podinfotest.Pod
		expectedError string
	}{
		{"no NVLink", podinfotest.NewGPUPod("a", 2).WithTopologyMode("link-strict"), "NVLink"},
		{"NUMA node too small", podinfotest.NewGPUPod("a", 3).WithTopologyMode("numa-strict"), "NUMA"},
		{"GPU memory too small", podinfotest.NewGPUPod("a", 1, podinfotest.NewGPUMemoryLimit(20000)), "20000 MiB"},
		{"no such type", podinfotest.NewGPUPod("a", 1).WithAnnotation(apis.AnnotationIncludeTypes, "H100"), "h100"},
		{"invalid mode", podinfotest.NewGPUPod("a", 1).WithTopologyMode("fast"), "use one of"},
		{"too many GPUs", podinfotest.NewGPUPod("a", 1000000), "1000000"},
		{"memory only", podinfotest.New("a").WithContainer("main", podinfotest.NewGPUMemoryLimit(1)), "without a G"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			node.AddPods(testCase.pod)
			_, err := node.TryStartContainer(testCase.pod, "main")
			assert.ErrorContains(t, err, testCase.expectedError)
			assert.Zero(t, node.GetSnapshot().AllocatedGPUs)
		})
	}
}

func TestInitContainerReusesPodGPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.RunPodOnGPUs("other", 0, 1)
	pod := podinfotest.NewGPUPod("a", 2).WithInitContainer("init", podinfotest.NewGPULimit(2))
	node.AddPods(pod)
	initContainer := node.StartContainer(pod, "init")
	node.StopContainer(initContainer, allocation.ExitSucceeded)
	assert.Equal(t, topology.NewGPUSet(2, 3), initContainer.Result.Indexes)
	assert.Equal(t, initContainer.Result.GPUs, node.StartContainer(pod, "main").Result.GPUs)
}

func TestConcurrentContainersGetDisjointGPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).
		WithContainer("second", podinfotest.NewGPULimit(2)).
		WithSidecar("sidecar", podinfotest.NewGPULimit(1))
	node.AddPods(pod)
	var actual topology.GPUSet
	for _, containerName := range []string{"sidecar", "main", "second"} {
		actual |= node.StartContainer(pod, containerName).Result.Indexes
	}
	assert.Equal(t, node.Machine().AllGPUs(), actual)
}

func TestSmallInitContainerUsesAppContainerNVLinkPair(t *testing.T) {
	node := allocationtest.New(t, "bridge-pairs", allocation.Config{})
	node.RunPodOnGPUs("other", 0)
	pod := podinfotest.NewGPUPod("a", 2).
		WithInitContainer("init", podinfotest.NewGPULimit(1)).
		WithTopologyMode("link-strict")
	node.AddPods(pod)
	node.StopContainer(node.StartContainer(pod, "init"), allocation.ExitSucceeded)
	assert.Equal(t, topology.NewGPUSet(2, 3), node.StartContainer(pod, "main").Result.Indexes)
	assert.Equal(t, topology.NewGPUSet(2, 3), node.GetPodGPUs(pod))
}

func TestPodGPUCountEqualsResourceRequest(t *testing.T) {
	testCases := []struct {
		name string
		pod  podinfotest.Pod
	}{
		{
			name: "large init container",
			pod: podinfotest.NewGPUPod("a", 1).
				WithInitContainer("init", podinfotest.NewGPULimit(2)).
				WithTopologyMode("link-strict"),
		},
		{
			name: "two init containers",
			pod: podinfotest.NewGPUPod("a", 1).
				WithInitContainer("one", podinfotest.NewGPULimit(3)).
				WithInitContainer("two", podinfotest.NewGPULimit(2)),
		},
		{
			name: "sidecar before init container",
			pod: podinfotest.NewGPUPod("a", 1).
				WithSidecar("sidecar", podinfotest.NewGPULimit(1)).
				WithInitContainer("init", podinfotest.NewGPULimit(2)),
		},
		{
			name: "init container before sidecar",
			pod: podinfotest.NewGPUPod("a", 1).
				WithInitContainer("init", podinfotest.NewGPULimit(2)).
				WithSidecar("sidecar", podinfotest.NewGPULimit(1)).
				WithTopologyMode("link-strict"),
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "bridge-pairs", allocation.Config{})
			node.RunPodOnGPUs("other", 0)
			node.AddPods(testCase.pod)
			expected := testCase.pod.ToPodInfo().ResourceRequests[apis.ResourceVGPUNumber]
			assert.EqualValues(t, expected, node.GetPodGPUs(testCase.pod).Len())
		})
	}
}
