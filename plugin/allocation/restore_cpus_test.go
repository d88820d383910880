package allocation_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

// restoreVariant is one way in which the manager rebuilds its state from the runtime.
type restoreVariant struct {
	name    string
	restore func(*allocationtest.Node)
}

func reconnectRuntime(node *allocationtest.Node)         { node.ReconnectRuntime() }
func restartWithCheckpoint(node *allocationtest.Node)    { node.RestartAgent(new(node.GetCheckpoint())) }
func restartWithoutCheckpoint(node *allocationtest.Node) { node.RestartAgent(nil) }

// removeExclusiveCPUsKeys converts every allocation annotation to the format of release 0.1.0.
func removeExclusiveCPUsKeys(node *allocationtest.Node) {
	for _, container := range node.Containers {
		container.Allocation.ExclusiveCPUs = false
	}
}

// listVariantsWithState returns the variants in which the checkpoint or the manager's state lists the exclusive CPUs.
func listVariantsWithState() []restoreVariant {
	return []restoreVariant{
		{"reconnect", reconnectRuntime},
		{"restart with checkpoint", restartWithCheckpoint},
		{"upgrade from 0.1.0", func(node *allocationtest.Node) {
			removeExclusiveCPUsKeys(node)
			restartWithCheckpoint(node)
		}},
		{"reconnect and restart after upgrade from 0.1.0", func(node *allocationtest.Node) {
			removeExclusiveCPUsKeys(node)
			restartWithCheckpoint(node)
			reconnectRuntime(node)
			restartWithCheckpoint(node)
		}},
	}
}

// listVariantsWithAnnotations adds the variant in which only the annotations show which CPUs are exclusive.
func listVariantsWithAnnotations() []restoreVariant {
	return append(listVariantsWithState(), restoreVariant{"restart without checkpoint", restartWithoutCheckpoint})
}

// listAllVariants adds the variant in which no container is known to have exclusive CPUs.
func listAllVariants() []restoreVariant {
	return append(listVariantsWithAnnotations(), restoreVariant{
		name: "upgrade from 0.1.0 without checkpoint",
		restore: func(node *allocationtest.Node) {
			removeExclusiveCPUsKeys(node)
			restartWithoutCheckpoint(node)
		},
	})
}

func getCPUSetsByContainerID(node *allocationtest.Node) map[string]string {
	cpuSets := map[string]string{}
	for id, container := range node.Containers {
		cpuSets[id] = container.CPUs
	}
	return cpuSets
}

// Containers with the same exclusivitySource are restored in order of ID, so
// in each case the container that could take the CPUs of the other has the lower ID.
func TestSynchronizeKeepsCPUSets(t *testing.T) {
	testCases := []struct {
		name     string
		setUp    func(*allocationtest.Node)
		variants []restoreVariant
	}{
		{
			name: "exclusive CPUs that a new selection would not return",
			setUp: func(node *allocationtest.Node) {
				terminated := node.RunPod(allocationtest.NewPinnedPod("terminated", 1, 6))
				node.RunPod(allocationtest.NewPinnedPod("b", 1, 4))
				node.RunPod(allocationtest.NewPinnedPod("a", 1, 30))
				node.TerminatePod(terminated)
			},
			variants: listAllVariants(),
		},
		{
			name: "shared container whose request exceeds the shared pool",
			setUp: func(node *allocationtest.Node) {
				node.RunPod(allocationtest.NewPinnedPod("b", 1, 30))
				node.RunPod(allocationtest.NewPinnedPod("a", 1, 20))
			},
			variants: listAllVariants(),
		},
		{
			name: "shared container whose request equals the shared pool",
			setUp: func(node *allocationtest.Node) {
				node.RunPod(allocationtest.NewPinnedPod("b", 1, 30))
				node.RunPod(allocationtest.NewPinnedPod("a", 1, 18))
			},
			variants: listVariantsWithAnnotations(),
		},
		{
			name: "resized to more exclusive CPUs",
			setUp: func(node *allocationtest.Node) {
				resized := node.RunPod(allocationtest.NewPinnedPod("b", 1, 2))
				node.RunPod(allocationtest.NewPinnedPod("a", 1, 4))
				node.ResizeInPlace(resized, 8000)
			},
			variants: listAllVariants(),
		},
		{
			name: "resized from shared to exclusive",
			setUp: func(node *allocationtest.Node) {
				node.ResizeInPlace(node.RunPod(allocationtest.NewPinnedPod("b", 1, 48)), 30000)
				node.RunPod(allocationtest.NewPinnedPod("a", 1, 20))
			},
			variants: listAllVariants(),
		},
		{
			name: "resized from exclusive to shared",
			setUp: func(node *allocationtest.Node) {
				node.RunPod(allocationtest.NewPinnedPod("b", 1, 30))
				node.ResizeInPlace(node.RunPod(allocationtest.NewPinnedPod("a", 1, 2)), 20000)
			},
			variants: listAllVariants(),
		},
		{
			name: "resizes invalidate both annotations and the request equals the shared pool",
			setUp: func(node *allocationtest.Node) {
				node.ResizeInPlace(node.RunPod(allocationtest.NewPinnedPod("b", 1, 48)), 30000)
				node.ResizeInPlace(node.RunPod(allocationtest.NewPinnedPod("a", 1, 2)), 18000)
			},
			variants: listVariantsWithState(),
		},
		{
			name: "deleted pod",
			setUp: func(node *allocationtest.Node) {
				pod := allocationtest.NewPinnedPod("a", 1, 4)
				node.RunPod(pod)
				node.DeletePod(pod)
			},
			variants: listVariantsWithAnnotations(),
		},
		{
			name: "deleted pod that was resized from shared to exclusive",
			setUp: func(node *allocationtest.Node) {
				pod := allocationtest.NewPinnedPod("a", 1, 48)
				node.ResizeInPlace(node.RunPod(pod), 4000)
				node.DeletePod(pod)
			},
			variants: listVariantsWithState(),
		},
	}
	for _, testCase := range testCases {
		for _, variant := range testCase.variants {
			t.Run(testCase.name+"/"+variant.name, func(t *testing.T) {
				node := allocationtest.New(t, "t4-4", allocation.Config{})
				cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
				testCase.setUp(node)
				require.NotEqual(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly), "setUp must allocate CPUs")
				expected := getCPUSetsByContainerID(node)
				variant.restore(node)
				assert.Equal(t, expected, getCPUSetsByContainerID(node))
			})
		}
	}
}

func TestSynchronizeKeepsExclusiveCPUsWithStaleCheckpoint(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	previousOwner := node.RunPod(allocationtest.NewPinnedPod("previous-owner", 1, 4))
	staleCheckpoint := new(node.GetCheckpoint())
	node.ResizeInPlace(previousOwner, 500)
	node.StopContainer(previousOwner, allocation.ExitFailed)
	owner := node.RunPod(allocationtest.NewPinnedPod("owner", 1, 4))
	require.Equal(t, previousOwner.Result.CPUs, owner.CPUs)
	node.RestartAgent(staleCheckpoint)
	assert.Equal(t, owner.Result.CPUs, owner.CPUs)
}

func TestSynchronizeExtendsCPUSetAfterResizeDuringAgentDowntime(t *testing.T) {
	for _, variant := range listAllVariants() {
		t.Run(variant.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			terminated := node.RunPod(allocationtest.NewPinnedPod("terminated", 1, 12))
			container := node.RunPod(allocationtest.NewPinnedPod("a", 1, 4))
			node.TerminatePod(terminated)
			previousCPUs := node.GetCPUs(container)
			container.Limits = allocation.Limits{MilliCPU: 6000, MilliCPULimit: 6000}
			variant.restore(node)
			assert.Equal(t, 6, node.GetCPUs(container).Size())
			assert.Subset(t, node.GetCPUs(container).List(), previousCPUs.List())
		})
	}
}

func TestOrphanedSharedContainerDoesNotBecomeExclusive(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
	pod := podinfotest.NewGPUPod("burstable", 1, podinfotest.NewLimit(v1.ResourceCPU, 24)).WithTopologyMode("numa")
	container := node.RunPod(pod)
	require.Equal(t, 24, node.GetCPUs(container).Size(), "the shared cpuset must have the size of the request")
	node.DeletePod(pod)
	node.RestartAgent(nil)
	assert.Equal(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly))
}

func TestExclusiveCPUsKeyIsInAllocationButNotInCheckpoint(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := allocationtest.NewPinnedPod("a", 1, 4)
	allocationJSON, err := json.Marshal(node.RunPod(pod).Result.Allocation)
	require.NoError(t, err)
	assert.Contains(t, string(allocationJSON), `"exclusiveCPUs":true`)

	for _, variant := range listAllVariants() {
		t.Run(variant.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			node.RunPod(pod)
			variant.restore(node)
			assert.True(t, node.GetPodStatus(pod).Allocations[0].ExclusiveCPUs)
			checkpointJSON, err := json.Marshal(node.GetCheckpoint())
			require.NoError(t, err)
			assert.NotContains(t, string(checkpointJSON), "exclusiveCPUs")
		})
	}
}
