package topology_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestSimulateUsesHostCPUs(t *testing.T) {
	described := presets.NewMachine("pcie-8")
	twoSockets := decodeMachine(t, readGoldenFile(t)).CPUTopology
	testCases := []struct {
		name             string
		host             topology.CPUTopology
		expectedGPU0CPUs string
		expectedGPU7CPUs string
		expectedNodeIDs  []int
	}{
		{
			name:             "maps GPUs to the host's NUMA nodes",
			host:             twoSockets,
			expectedGPU0CPUs: "0-1,4-5",
			expectedGPU7CPUs: "2-3,6-7",
			expectedNodeIDs:  []int{0, 8},
		},
		{
			name:             "partitions the cores of a host with too few NUMA nodes",
			host:             topology.CPUTopology{NUMANodes: twoSockets.NUMANodes[:1], Cores: twoSockets.Cores[:2]},
			expectedGPU0CPUs: "0,4",
			expectedGPU7CPUs: "1,5",
			expectedNodeIDs:  []int{0, 1},
		},
		{
			name:             "assigns at least one core to each NUMA node",
			host:             topology.CPUTopology{NUMANodes: twoSockets.NUMANodes[:1], Cores: twoSockets.Cores[:1]},
			expectedGPU0CPUs: "0,4",
			expectedGPU7CPUs: "0,4",
			expectedNodeIDs:  []int{0, 1},
		},
		{
			name:             "partitions the CPUs of a host whose cores are unknown",
			host:             topology.CPUTopology{NUMANodes: twoSockets.NUMANodes[:1]},
			expectedGPU0CPUs: "0-1",
			expectedGPU7CPUs: "4-5",
			expectedNodeIDs:  []int{0, 1},
		},
		{
			name:            "assigns no CPUs on a host whose CPUs are unknown",
			expectedNodeIDs: []int{0, 1},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			machine := described.Simulate(testCase.host, "node")
			assert.Equal(t, testCase.expectedGPU0CPUs, machine.GPUs[0].CPUs.String())
			assert.Equal(t, testCase.expectedGPU7CPUs, machine.GPUs[7].CPUs.String())
			assert.Equal(t, testCase.expectedNodeIDs, machine.ListNUMANodeIDs(machine.AllGPUs()))
			assert.Len(t, decodeMachine(t, encodeMachine(t, machine)).NUMANodes, 2)
		})
	}
}

func TestSimulateDerivesUUIDsFromSeed(t *testing.T) {
	machine := presets.NewMachine("t4-4")
	uuids := machine.Simulate(machine.CPUTopology, "a").ListUUIDs(machine.AllGPUs())
	assert.Equal(t, uuids, machine.Simulate(machine.CPUTopology, "a").ListUUIDs(machine.AllGPUs()))
	assert.Zero(t, machine.Simulate(machine.CPUTopology, "b").FindGPUsByUUID(uuids))
}

// Stored allocations identify GPUs by UUID, so a synthetic UUID must not change between releases.
func TestGenerateSyntheticUUIDIsStable(t *testing.T) {
	assert.Equal(t, "GPU-333aa7ef-67a7-e5ea-6699-6c325b6270cd", topology.GenerateSyntheticUUID("t4-4", 0))
}
