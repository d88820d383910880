package allocation_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// The t4-4 preset has two NUMA nodes, each with 24 CPUs and 96 GiB. GPUs 0 and 1 are on node 0.

func getNUMANodeCPUs(node *allocationtest.Node, numaNodeID int) cpuset.CPUSet {
	return node.Machine().GetNUMANode(numaNodeID).CPUs.CPUSet
}

func TestSharedPoolExcludesExclusiveCPUsWhileOwnerRuns(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	allCPUs := node.Machine().AllCPUs()
	earlier := node.RunPod(newCPUOnlyPod("earlier"))
	assert.Empty(t, earlier.CPUs, "no cpuset is set before the first exclusive allocation")

	owner := node.RunPod(node.RestrictToGPUs(allocationtest.NewPinnedPod("owner", 1, 4), 2))
	exclusiveCPUs := node.GetCPUs(owner)
	later := node.RunPod(newCPUOnlyPod("later"))
	assert.True(t, owner.Result.ExclusiveCPUs)
	assert.Equal(t, 4, exclusiveCPUs.Intersection(getNUMANodeCPUs(node, 1)).Size())
	assert.Equal(t, allCPUs.Difference(exclusiveCPUs), node.GetCPUs(earlier))
	assert.Equal(t, allCPUs.Difference(exclusiveCPUs), node.GetCPUs(later))
	assert.Empty(t, later.Result.CPUSetUpdates)

	node.StopContainer(owner, allocation.ExitFailed)
	assert.Equal(t, allCPUs, node.GetCPUs(earlier))
	assert.Equal(t, allCPUs, node.GetCPUs(later))
}

func TestExclusiveCPUsRequireGuaranteedIntegerRequest(t *testing.T) {
	testCases := []struct {
		name                  string
		pod                   podinfotest.Pod
		limits                allocation.Limits
		expectedNUMANodeCount int
	}{
		{
			name:                  "burstable",
			pod:                   podinfotest.NewGPUPod("a", 1),
			limits:                allocation.Limits{MilliCPU: 2000},
			expectedNUMANodeCount: 1,
		},
		{
			name:                  "fractional request",
			pod:                   podinfotest.NewGPUPod("a", 1).WithGuaranteedQoS(),
			limits:                allocation.Limits{MilliCPU: 1500, MilliCPULimit: 1500},
			expectedNUMANodeCount: 1,
		},
		{
			name:                  "pod-level limit",
			pod:                   podinfotest.NewGPUPod("a", 1).WithGuaranteedQoS(),
			limits:                allocation.Limits{MilliCPU: 1000, MilliCPULimit: 4000},
			expectedNUMANodeCount: 1,
		},
		{
			name:                  "limit exceeds local CPUs",
			pod:                   podinfotest.NewGPUPod("a", 1),
			limits:                allocation.Limits{MilliCPU: 1000, MilliCPULimit: 30000},
			expectedNUMANodeCount: 2,
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			node.AddPods(testCase.pod.WithTopologyMode("link"))
			spec := node.BuildContainerSpec(testCase.pod, "main")
			spec.Limits = testCase.limits
			container, err := node.CreateContainer(spec)
			require.NoError(t, err)
			assert.False(t, container.Result.ExclusiveCPUs)
			assert.True(t, getNUMANodeCPUs(node, 0).IsSubsetOf(node.GetCPUs(container)))
			assert.Equal(t, 24*testCase.expectedNUMANodeCount, node.GetCPUs(container).Size())
		})
	}
}

func TestCPUSetIsUnchangedWithoutPinning(t *testing.T) {
	testCases := []struct {
		name         string
		config       allocation.Config
		topologyMode string
	}{
		{"topology mode none", allocation.Config{}, "none"},
		{"pinning disabled", allocation.Config{PinningDisabled: true}, "numa"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", testCase.config)
			container := node.RunPod(allocationtest.NewPinnedPod("a", 1, 2).WithTopologyMode(testCase.topologyMode))
			assert.Empty(t, container.CPUs)
		})
	}
}

func TestExclusiveCPUsFallBackToRemoteThenShared(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	remote := node.RunPod(allocationtest.NewPinnedPod("remote", 1, 30))
	assert.True(t, remote.Result.ExclusiveCPUs)
	assert.True(t, getNUMANodeCPUs(node, 0).IsSubsetOf(node.GetCPUs(remote)))
	assert.Contains(t, remote.Result.CPUWarning, "another NUMA node")

	shared := node.RunPod(allocationtest.NewPinnedPod("shared", 1, 18))
	assert.False(t, shared.Result.ExclusiveCPUs, "the shared pool must not become empty")
	assert.Contains(t, shared.Result.CPUWarning, "CPUs shared: too few are free")
	assert.Equal(t, 18, node.GetCPUs(cpuOnly).Size())
	assert.Equal(t, node.GetCPUs(cpuOnly), node.GetCPUs(shared))
}

func TestPinnedContainersAvoidReservedCPUs(t *testing.T) {
	reservedCPUs := cpuset.New(0, 1, 24, 25)
	node := allocationtest.New(t, "t4-4", allocation.Config{ReservedCPUs: reservedCPUs})
	exclusive := node.RunPod(allocationtest.NewPinnedPod("exclusive", 1, 4))
	shared := node.RunPod(podinfotest.NewGPUPod("shared", 1).WithTopologyMode("numa"))
	expected := getNUMANodeCPUs(node, 0).Difference(reservedCPUs)
	assert.Equal(t, expected, node.GetCPUs(exclusive).Union(node.GetCPUs(shared)))
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	assert.True(t, reservedCPUs.IsSubsetOf(node.GetCPUs(cpuOnly)))
}

func TestInitContainerCPUsAreReleasedWithoutStopEvent(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	pod := allocationtest.NewPinnedPod("a", 1, 2).
		WithInitContainer("init", podinfotest.NewGPULimit(1), podinfotest.NewLimit(v1.ResourceCPU, 40))
	node.AddPods(pod)
	node.StartContainer(pod, "init")
	assert.Equal(t, 8, node.GetCPUs(cpuOnly).Size())
	assert.True(t, node.StartContainer(pod, "main").Result.ExclusiveCPUs)
	assert.Equal(t, 46, node.GetCPUs(cpuOnly).Size())
}

func TestResizeContainerPrefersPreviousCPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	container := node.RunPod(allocationtest.NewPinnedPod("a", 1, 4))
	resizeContainer := func(milliCPU int) cpuset.CPUSet {
		updates := node.ResizeContainer(container.ID, allocation.Limits{MilliCPU: milliCPU, MilliCPULimit: milliCPU})
		node.ApplyCPUSetUpdates(updates)
		return node.GetCPUs(container)
	}
	initialCPUs := node.GetCPUs(container)
	assert.Equal(t, initialCPUs, resizeContainer(0), "a MilliCPU of 0 leaves the request unchanged")

	increasedCPUs := resizeContainer(8000)
	assert.Equal(t, 8, increasedCPUs.Size())
	assert.Subset(t, increasedCPUs.List(), initialCPUs.List())
	assert.Equal(t, node.Machine().AllCPUs().Difference(increasedCPUs), node.GetCPUs(cpuOnly))

	decreasedCPUs := resizeContainer(2000)
	assert.Equal(t, 2, decreasedCPUs.Size())
	assert.Subset(t, increasedCPUs.List(), decreasedCPUs.List())

	assert.Equal(t, getNUMANodeCPUs(node, 0), resizeContainer(2500))
	assert.Equal(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly))
}

func newNUMAStrictPod(name string, memoryGiB int) podinfotest.Pod {
	memoryLimit := podinfotest.NewLimit(v1.ResourceMemory, memoryGiB<<30)
	return allocationtest.NewPinnedPod(name, 1, 2, memoryLimit).WithTopologyMode("numa-strict")
}

func TestMemoryBinding(t *testing.T) {
	testCases := []struct {
		name         string
		presetName   string
		pod          podinfotest.Pod
		expectedMems string
	}{
		{"limit fits", "t4-4", newNUMAStrictPod("a", 20), "0"},
		{"sum of limits does not fit", "t4-4", newNUMAStrictPod("a", 40), ""},
		{"no memory limit", "t4-4", newNUMAStrictPod("a", 0), ""},
		{"mode is not strict", "t4-4", newNUMAStrictPod("a", 1).WithTopologyMode("numa"), ""},
		{"GPU memory is a NUMA node", "gb200", newNUMAStrictPod("a", 1), ""},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, testCase.presetName, allocation.Config{})
			node.RunPod(newNUMAStrictPod("first", 60))
			assert.Equal(t, testCase.expectedMems, node.RunPod(testCase.pod).Mems)
		})
	}
}

func TestResizeContainerBeyondNUMANodeRemovesMemoryBinding(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	container := node.RunPod(newNUMAStrictPod("a", 60))
	node.ApplyCPUSetUpdates(node.ResizeContainer(container.ID, allocation.Limits{MemoryMiB: 100 << 10}))
	assert.Equal(t, "0-1", container.Mems)
}

func TestStaticCPUManagerKeepsCPUSetAndPrefersLocalGPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{StaticCPUManager: true})
	pod := allocationtest.NewPinnedPod("a", 1, 2)
	node.AddPods(pod)
	spec := node.BuildContainerSpec(pod, "main")
	spec.CPUs = "12,36"
	container, err := node.CreateContainer(spec)
	require.NoError(t, err)
	assert.True(t, container.Result.Indexes.IsSubsetOf(topology.NewGPUSet(2, 3)))
	assert.Contains(t, container.Result.CPUWarning, "static CPU manager")
	assert.Empty(t, node.ResizeContainer(container.ID, allocation.Limits{MilliCPU: 4000}))
	node.RestartAgent(nil)
	assert.Equal(t, "12,36", container.CPUs)
}

func TestMarkContainerStartedRequestsResyncOnce(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := newCPUOnlyPod("cpu-only")
	node.AddPods(pod)
	container, err := node.CreateContainer(node.BuildContainerSpec(pod, "main"))
	require.NoError(t, err)
	node.RunPod(allocationtest.NewPinnedPod("a", 1, 2))
	assert.True(t, node.MarkContainerStarted(container.ID))
	assert.False(t, node.MarkContainerStarted(container.ID))
	expected := []allocation.CPUSetUpdate{{ID: container.ID, CPUs: container.CPUs}}
	assert.Equal(t, expected, node.ResizeContainer(container.ID, allocation.Limits{}))
}
