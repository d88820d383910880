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

func TestReservationsAreRecomputedTogether(t *testing.T) {
	node := allocationtest.New(t, "pcie-8", allocation.Config{})
	node.RunPodOnGPUs("other", 0, 1)
	smallPod := podinfotest.NewGPUPod("small", 2).WithAnnotation(apis.AnnotationDevicePolicy, "spread")
	strictPod := podinfotest.NewGPUPod("strict", 4).WithTopologyMode("numa-strict")
	node.AddPods(smallPod)
	require.True(t, node.GetPodGPUs(smallPod).IsSubsetOf(topology.NewGPUSet(4, 5, 6, 7)),
		"the initial reservation must fragment the free NUMA node")
	node.AddPods(strictPod)
	assert.Equal(t, topology.NewGPUSet(2, 3), node.StartContainer(smallPod, "main").Result.Indexes)
	assert.Equal(t, topology.NewGPUSet(4, 5, 6, 7), node.StartContainer(strictPod, "main").Result.Indexes)
}

func TestNewPodDoesNotDisplaceReservation(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	earlierPod := podinfotest.NewGPUPod("earlier", 1)
	laterPod := podinfotest.NewGPUPod("later", 4)
	node.AddPods(earlierPod, laterPod)
	assert.Equal(t, 1, node.GetPodGPUs(earlierPod).Len())
	require.Error(t, node.GetPodStatus(laterPod).AllocationError)
	node.DeletePod(earlierPod)
	assert.Equal(t, 4, node.GetPodGPUs(laterPod).Len())
}

func TestBoundPodDisplacesNominatedPod(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	nominatedPod := podinfotest.NewGPUPod("nominated", 4).WithNodeName("")
	boundPod := podinfotest.NewGPUPod("bound", 1)
	node.AddPods(nominatedPod)
	assert.Equal(t, 4, node.GetPodGPUs(nominatedPod).Len())
	assert.False(t, node.GetPodStatus(nominatedPod).CountedByScheduler)
	assert.False(t, node.HasBoundPod(nominatedPod.UID))
	node.AddPods(boundPod)
	assert.Equal(t, 1, node.GetPodGPUs(boundPod).Len())
	assert.Zero(t, node.GetPodGPUs(nominatedPod))
}

func TestRemoveNominatedPodReleasesReservation(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 4).WithNodeName("")
	node.AddPods(pod)
	node.DeletePod(pod)
	assert.Empty(t, node.GetSnapshot().Pods)
}

func TestNominationEventsAfterBindingAreIgnored(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	boundPod := podinfotest.NewGPUPod("a", 1)
	nominatedPod := podinfotest.NewGPUPod("a", 1).WithNodeName("")
	node.AddPods(boundPod, nominatedPod)
	node.DeletePod(nominatedPod)
	assert.True(t, node.GetPodStatus(boundPod).CountedByScheduler)
	assert.Equal(t, 1, node.GetPodGPUs(boundPod).Len())
}

func TestNodeIsolationRejectsOtherNamespace(t *testing.T) {
	isolatedPod := podinfotest.NewGPUPod("isolated", 1).WithAnnotation(apis.AnnotationIsolation, "node")
	otherNamespacePod := podinfotest.NewGPUPod("other-namespace", 1).WithNamespace("other")
	testCases := []struct {
		name                string
		firstPod, secondPod podinfotest.Pod
	}{
		{"isolated pod first", isolatedPod, otherNamespacePod},
		{"isolated pod second", otherNamespacePod, isolatedPod},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			first := node.RunPod(testCase.firstPod)
			sameNamespace := node.RunPod(podinfotest.NewGPUPod("same-namespace", 1).WithNamespace(first.Namespace))
			node.AddPods(testCase.secondPod)
			require.ErrorContains(t, node.GetPodStatus(testCase.secondPod).AllocationError, "isolation: node")
			node.TerminatePod(first)
			node.TerminatePod(sameNamespace)
			assert.Len(t, node.StartContainer(testCase.secondPod, "main").Result.GPUs, 1)
		})
	}
}
