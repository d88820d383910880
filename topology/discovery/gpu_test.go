package discovery_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func mapDeviceNodesByUUID(machine *topology.Machine) map[string]string {
	deviceNodes := map[string]string{}
	for _, gpu := range machine.GPUs {
		deviceNodes[gpu.UUID] = gpu.DeviceNode()
	}
	return deviceNodes
}

func TestReadMachineKeepsDeviceNodesWhenIndexesChange(t *testing.T) {
	preset := presets.NewMachine("t4-4")
	for i, minor := range []int{2, 0, 1, 3} {
		preset.GPUs[i].Minor = minor
	}
	expected := mapDeviceNodesByUUID(discoverMachine(t, discoverytest.New(preset)))
	assert.Equal(t, "/dev/nvidia2", expected[preset.GPUs[0].UUID])

	// After a restart without GPU 0, the index of every other GPU is one lower.
	withoutFirstGPU := topology.New("", slices.Clone(preset.GPUs[1:]), nil)
	withoutFirstGPU.CPUTopology = preset.CPUTopology
	actual := mapDeviceNodesByUUID(discoverMachine(t, discoverytest.New(withoutFirstGPU)))
	delete(expected, preset.GPUs[0].UUID)
	assert.Equal(t, expected, actual)
}

func TestReadMachineMarksMIGGPUUnhealthy(t *testing.T) {
	_, node := newMockNode("dgx-a100")
	node.GPUs[2].GetMigModeFunc = func() (int, int, nvml.Return) {
		return nvml.DEVICE_MIG_ENABLE, nvml.DEVICE_MIG_ENABLE, nvml.SUCCESS
	}
	machine := discoverMachine(t, node)
	assert.Equal(t, machine.AllGPUs()&^topology.NewGPUSet(2), machine.HealthyGPUs())
}

func TestReadMachineWithFabricStates(t *testing.T) {
	testCases := []struct {
		name              string
		fabricInfo        nvml.GpuFabricInfo
		expectedUnhealthy bool
	}{
		{
			name:              "registration in progress",
			fabricInfo:        nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_IN_PROGRESS},
			expectedUnhealthy: true,
		},
		{
			name:       "registration completed",
			fabricInfo: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_COMPLETED},
		},
		{
			name: "registration failed",
			fabricInfo: nvml.GpuFabricInfo{
				State:       nvml.GPU_FABRIC_STATE_COMPLETED,
				Status:      uint32(nvml.ERROR_UNKNOWN),
				ClusterUuid: [16]uint8{1},
			},
		},
		{
			name:       "fabric not supported",
			fabricInfo: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_NOT_SUPPORTED},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			_, node := newMockNode("dgx-h100")
			node.GPUs[2].GetGpuFabricInfoFunc = discoverytest.NewGetter(testCase.fabricInfo)
			machine := discoverMachine(t, node)
			assert.Equal(t, testCase.expectedUnhealthy, strings.Contains(machine.GPUs[2].Fault, "fabric manager"))
			assert.Equal(t, machine.AllGPUs(), machine.HealthyGPUs().With(2))
			assert.Equal(t, !testCase.expectedUnhealthy, machine.HealthyGPUs().Has(2))
			assert.Empty(t, machine.GPUs[2].Clique)
		})
	}
}

func TestReadMachineWithNegativeMemoryNodeID(t *testing.T) {
	_, node := newMockNode("dgx-h100")
	// NVML returns -1 as an unsigned 32-bit integer.
	node.GPUs[0].GetNumaNodeIdFunc = discoverytest.NewGetter(math.MaxUint32)
	assert.False(t, discoverMachine(t, node).GPUs[0].MemoryIsNUMA)
}

func TestReadMachineWithSharedSystemMemory(t *testing.T) {
	_, node := newMockNode("t4-4")
	node.GPUs[0].GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) {
		return nvml.Memory{}, nvml.ERROR_NOT_SUPPORTED
	}
	machine := discoverMachine(t, node)
	assert.Equal(t, machine.AllGPUs(), machine.HealthyGPUs())
}

func TestReadMachineWithFiveDigitPCIDomain(t *testing.T) {
	expected := presets.NewMachine("t4-4")
	expected.GPUs[3].BusID = "1000a:b8:00.0"
	assert.Equal(t, expected.GPUs[3], discoverMachine(t, discoverytest.New(expected)).GPUs[3])
}
