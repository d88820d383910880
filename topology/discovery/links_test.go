package discovery_test

import (
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func setPortStates(ports []discoverytest.Port, state uint32) {
	for i := range ports {
		ports[i].State = state
	}
}

// The GPUs on an NVSwitch form one group. The NVLink count of a pair is the lower of its GPUs' active link counts.
func TestReadMachineWithInactiveNVSwitchLinks(t *testing.T) {
	_, node := newMockNode("dgx-h100")
	machine := discoverMachine(t, node)
	assert.Equal(t, []topology.GPUSet{machine.AllGPUs()}, machine.FindNVLinkGroups())
	assert.Equal(t, topology.NV(18), gpualloc.New(machine).ComputeScore(machine.AllGPUs()).BottleneckLink)

	peers := machine.AllGPUs() &^ topology.NewGPUSet(3)
	setPortStates(node.GPUs[3].Ports[12:], nvml.NVLINK_STATE_INACTIVE)
	machine = discoverMachine(t, node)
	for peerIndex := range peers.All() {
		assert.Equal(t, topology.NV(12), machine.Paths[3][peerIndex].Link())
	}
	assert.Equal(t, topology.NV(18), machine.Paths[0][7].Link())

	setPortStates(node.GPUs[3].Ports, nvml.NVLINK_STATE_INACTIVE)
	machine = discoverMachine(t, node)
	assert.Equal(t, peers, selectGPUs(machine, 7, gpualloc.ModeLinkStrict))
	assert.Zero(t, selectGPUs(machine, 8, gpualloc.ModeLinkStrict))
}

func TestReadMachineCountsNVLinksInSleepState(t *testing.T) {
	expected, node := newMockNode("gb200")
	setPortStates(node.GPUs[0].Ports, nvml.NVLINK_STATE_SLEEP)
	assert.Equal(t, expected.Paths, discoverMachine(t, node).Paths)
}

func TestReadMachineIgnoresNVLinksWithoutP2P(t *testing.T) {
	preset := presets.NewMachine("dgx-a100")
	preset.SetPath(0, 1, topology.Path{PCIe: topology.PXB, NVLinkCount: 12, NoP2P: true})
	assert.Equal(t, topology.PHB, discoverMachine(t, discoverytest.New(preset)).Paths[0][1].EffectiveLink())
}

func TestReadMachineFallsBackToSysfsPCIeClass(t *testing.T) {
	expected, node := newMockNode("dgx1-v100")
	for _, gpu := range node.GPUs {
		gpu.GetTopologyCommonAncestorFunc = func(nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
			return 0, nvml.ERROR_NOT_SUPPORTED
		}
	}
	assert.Equal(t, expected.Paths, discoverMachine(t, node).Paths)
}
