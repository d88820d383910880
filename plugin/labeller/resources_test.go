package labeller

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func getQuantity(node *allocationtest.Node, name v1.ResourceName) int {
	return int(buildState(node).Resources[name].Value)
}

// newNUMAStrictPod returns a numa-strict pod with the topology resource that the admission policy adds.
func newNUMAStrictPod(name string, gpuCount int) podinfotest.Pod {
	limit := podinfotest.NewLimit(apis.ResourceNUMAGPUs, gpuCount)
	return podinfotest.NewGPUPod(name, gpuCount, limit).WithTopologyMode("numa-strict")
}

// newWholeGPUPod returns a pod with the whole-gpus resource that the admission policy adds if sharing is enabled.
func newWholeGPUPod(name string, gpuCount int) podinfotest.Pod {
	return podinfotest.NewGPUPod(name, gpuCount, podinfotest.NewLimit(apis.ResourceWholeGPUs, gpuCount))
}

func TestResourcesWithoutSharingEqualHealthyCapacity(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.RunPodOnGPUs("a", 0)
	node.SetUnhealthyGPUs(3)
	assert.Equal(t, 3, getQuantity(node, apis.ResourceVGPUNumber))
	assert.Equal(t, 3*15360, getQuantity(node, apis.ResourceVGPUMemory))
	assert.Equal(t, 300, getQuantity(node, apis.ResourceVGPUCores))
	assert.NotContains(t, buildState(node).Resources, apis.ResourceNVLinkGPUs, "a quantity of 0 must be omitted")
	assert.NotContains(t, buildState(node).Resources, apis.ResourceGPU)
	stateWithNvidiaGPU := buildStateWithOptions(node, Options{ServeNvidiaGPU: true})
	assert.EqualValues(t, 3, stateWithNvidiaGPU.Resources[apis.ResourceGPU].Value)
}

func TestResourcesIncludeUnhealthyGPUWhileAllocated(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	container := node.RunPodOnGPUs("a", 0)
	node.SetUnhealthyGPUs(0)
	assert.Equal(t, 4, getQuantity(node, apis.ResourceVGPUNumber))
	node.TerminatePod(container)
	assert.Equal(t, 3, getQuantity(node, apis.ResourceVGPUNumber))
}

func TestTopologyResourceEqualsRequestsPlusLargestFreeGroup(t *testing.T) {
	node := allocationtest.New(t, "pcie-8", allocation.Config{})
	assert.Equal(t, 4, getQuantity(node, apis.ResourceNUMAGPUs))
	node.RunPodOnGPUs("non-strict", 0, 1)
	node.RunPod(node.RestrictToGPUs(newNUMAStrictPod("strict", 3), 4, 5, 6))
	assert.Equal(t, 3+2, getQuantity(node, apis.ResourceNUMAGPUs))
}

func TestTopologyResourcesOnFullNodeEqualEligibleGPUCount(t *testing.T) {
	node := allocationtest.New(t, "dgx-h100", allocation.Config{})
	node.RunPod(podinfotest.NewGPUPod("all", 8))
	for _, name := range []v1.ResourceName{apis.ResourceNUMAGPUs, apis.ResourceNVLinkGPUs, apis.ResourceRDMAGPUs} {
		t.Run(string(name), func(t *testing.T) {
			assert.Equal(t, 8, getQuantity(node, name))
		})
	}
}

func TestResourcesExcludeGPUsUnusableByStrictPreemptor(t *testing.T) {
	node := allocationtest.New(t, "pcie-8", allocation.Config{})
	node.RunPodOnGPUs("numa-0", 0, 1)
	victim := node.RunPodOnGPUs("numa-1", 4, 5)
	preemptor := newNUMAStrictPod("preemptor", 4).WithNodeName("")
	preemptor.Spec.Priority = new(int32(1))
	preemptor.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Reason: v1.PodReasonUnschedulable}}
	node.AddPods(preemptor)
	assert.Equal(t, 4+2, getQuantity(node, apis.ResourceVGPUNumber))
	assert.GreaterOrEqual(t, getQuantity(node, apis.ResourceNUMAGPUs), 4)

	node.TerminatePod(victim)
	assert.Equal(t, 8, getQuantity(node, apis.ResourceVGPUNumber))
	assert.GreaterOrEqual(t, getQuantity(node, apis.ResourceNUMAGPUs), 4)
}

func TestResourcesCoverUnfittingPodWithPendingBinding(t *testing.T) {
	t.Run("strict pod on a fragmented node", func(t *testing.T) {
		node := allocationtest.New(t, "pcie-8", allocation.Config{})
		node.RunPodOnGPUs("both-numa-nodes", 0, 1, 4, 5)
		node.AddPods(newNUMAStrictPod("nominated", 4).WithNodeName(""))
		assert.Equal(t, 8, getQuantity(node, apis.ResourceVGPUNumber))
		assert.GreaterOrEqual(t, getQuantity(node, apis.ResourceNUMAGPUs), 4)
	})
	t.Run("whole GPU on a sharing node", func(t *testing.T) {
		node := allocationtest.New(t, "t4-4", allocation.Config{Sharing: apis.SharingTrusted})
		node.RunPod(podinfotest.NewGPUPod("shares", 4, podinfotest.NewGPUMemoryLimit(1000)))
		node.AddPods(newWholeGPUPod("nominated", 1).WithNodeName(""))
		assert.Equal(t, 1, getQuantity(node, apis.ResourceWholeGPUs))
	})
}

func TestResourcesWithSharingAddRemainingCapacityOfOneGPU(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{Sharing: apis.SharingTrusted})
	node.RunPod(newWholeGPUPod("whole", 2))
	node.RunPod(podinfotest.NewGPUPod("shares", 2, podinfotest.NewGPUMemoryLimit(10000)))
	assert.Equal(t, 4+2, getQuantity(node, apis.ResourceVGPUNumber))
	assert.Equal(t, 10000+5360, getQuantity(node, apis.ResourceVGPUMemory))
	assert.Equal(t, 2, getQuantity(node, apis.ResourceWholeGPUs))
}

func TestResourcesAreNeverZeroOrBelowBoundRequests(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			config := allocation.Config{Sharing: apis.Sharing(seed % 2)}
			node := allocationtest.New(t, presets.ListNames()[seed%3], config)
			for range 100 {
				applyRandomEvent(node, random)
				for name, quantity := range buildState(node).Resources {
					require.GreaterOrEqual(t, quantity.Value, max(1, sumBoundRequests(node, name)), name)
				}
			}
		})
	}
}

// applyRandomEvent changes the health of the node's GPUs, or adds, terminates or deletes one pod.
func applyRandomEvent(node *allocationtest.Node, random *rand.Rand) {
	name := strconv.Itoa(random.IntN(8))
	gpuCount := 1 + random.IntN(4)
	existingPod, isPresent := node.Pods[types.UID(name)]
	switch {
	case random.IntN(10) == 0:
		node.SetUnhealthyGPUs(random.Perm(8)[:random.IntN(9)]...)
	case isPresent && random.IntN(2) == 0:
		node.AddPods(existingPod.WithDeletionTimestamp())
	case isPresent:
		node.DeletePod(existingPod)
	default:
		coresLimit := podinfotest.NewLimit(apis.ResourceVGPUCores, 50)
		candidates := []podinfotest.Pod{
			newNUMAStrictPod(name, gpuCount),
			newNUMAStrictPod(name, gpuCount).WithNodeName(""),
			podinfotest.NewGPUPod(name, gpuCount, podinfotest.NewGPUMemoryLimit(30000), coresLimit),
			newWholeGPUPod(name, gpuCount),
			podinfotest.New(name).WithContainer("main", podinfotest.NewLimit(apis.ResourceNVLinkGPUs, gpuCount)),
		}
		node.AddPods(candidates[random.IntN(len(candidates))])
	}
}

func sumBoundRequests(node *allocationtest.Node, name v1.ResourceName) int64 {
	var total int64
	for _, pod := range node.Pods {
		if pod.Spec.NodeName != "" {
			total += pod.ToPodInfo().ResourceRequests[name]
		}
	}
	return total
}
