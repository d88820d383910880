package discovery_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

func setMemoryAffinity(gpu *discoverytest.GPU, nodeMask uint) {
	gpu.GetMemoryAffinityFunc = func(int, nvml.AffinityScope) ([]uint, nvml.Return) {
		return []uint{nodeMask}, nvml.SUCCESS
	}
}

func TestReadMachineWithPresets(t *testing.T) {
	for _, name := range presets.ListNames() {
		t.Run(name, func(t *testing.T) {
			expected, node := newMockNode(name)
			// The tree is copied to disk so that the kernel resolves its symbolic links, as it does in /sys.
			sysDirectory := t.TempDir()
			require.NoError(t, os.CopyFS(sysDirectory, node.SysFS))
			driver, err := discovery.Open(node.NVML, os.DirFS(sysDirectory))
			require.NoError(t, err)
			actual, err := driver.ReadMachine()
			require.NoError(t, err)

			assert.False(t, actual.Simulated)
			expected.Name = actual.Name
			expected.Simulated = false
			expectedJSON, err := json.Marshal(expected)
			require.NoError(t, err)
			actualJSON, err := json.Marshal(actual)
			require.NoError(t, err)
			assert.JSONEq(t, string(expectedJSON), string(actualJSON))
		})
	}
}

func TestReadMachineWithoutGPUs(t *testing.T) {
	_, node := newMockNode("t4-4")
	node.GPUs = nil
	_, err := openDriver(t, node).ReadMachine()
	assert.ErrorContains(t, err, "reports no GPU")
}

func TestReadMachineWithMissingSymbols(t *testing.T) {
	expected, node := newMockNode("dgx2")
	node.MissingSymbols = []string{
		"nvmlDeviceGetNumaNodeId",
		"nvmlDeviceGetGpuFabricInfo",
		"nvmlDeviceGetNvLinkRemoteDeviceType",
	}
	// The mock panics if a nil function is called.
	for _, gpu := range node.GPUs {
		gpu.GetNumaNodeIdFunc = nil
		gpu.GetGpuFabricInfoFunc = nil
		gpu.GetNvLinkRemoteDeviceTypeFunc = nil
	}
	assert.Equal(t, expected.Paths, discoverMachine(t, node).Paths)
}

// GPUs with an unknown NUMA node must not be treated as being on node 0, or on the same node.
func TestReadMachineWithUnknownNUMANodes(t *testing.T) {
	preset, node := newMockNode("t4-4")
	for _, gpu := range preset.GPUs {
		sysfstest.SetNUMANode(node.SysFS, gpu.BusID, -1)
	}
	machine := discoverMachine(t, node)
	assert.Empty(t, machine.ListNUMANodeIDs(machine.AllGPUs()))
	assert.Zero(t, selectGPUs(machine, 1, gpualloc.ModeNUMAStrict))
	assert.Zero(t, selectGPUs(machine, 2, gpualloc.ModeNUMAStrict))
	selected := selectGPUs(machine, 2, gpualloc.ModeNUMA)
	assert.Equal(t, 2, selected.Len())
	assert.True(t, cpualloc.New(machine).GetLocalCPUs(selected).IsEmpty())
	assert.Contains(t, gpualloc.New(machine).DescribeGPUs(gpualloc.Request{}, selected), "NUMA unknown")
}

func TestReadMachineFallsBackToNVMLMemoryAffinity(t *testing.T) {
	expected, node := newMockNode("t4-4")
	for i, nodeMask := range []uint{0b01, 0b11, 0b10, 0b10} {
		sysfstest.SetNUMANode(node.SysFS, expected.GPUs[i].BusID, -1)
		setMemoryAffinity(node.GPUs[i], nodeMask)
	}
	actual := discoverMachine(t, node)
	assert.Equal(t, expected.GPUs[0], actual.GPUs[0])
	assert.Equal(t, topology.UnknownNUMA, actual.GPUs[1].NUMANodeID, "affinity to two NUMA nodes is ambiguous")
	assert.Equal(t, topology.NewGPUSet(2, 3), selectGPUs(actual, 2, gpualloc.ModeNUMAStrict))
}

func TestReadMachineIgnoresMemoryOnlyNUMANodes(t *testing.T) {
	preset, node := newMockNode("gb200")
	onlineNodes, err := fs.ReadFile(node.SysFS, "devices/system/node/online")
	require.NoError(t, err)
	require.Equal(t, "0-33\n", string(onlineNodes))
	// The kernel reports the NUMA node of the GPU's own memory for GPU 3.
	const memoryNodeID = 26
	sysfstest.SetNUMANode(node.SysFS, preset.GPUs[3].BusID, memoryNodeID)
	setMemoryAffinity(node.GPUs[3], 1<<1|1<<memoryNodeID)

	machine := discoverMachine(t, node)
	assert.Len(t, machine.NUMANodes, 2)
	assert.Equal(t, machine.AllGPUs(), machine.FilterGPUs(func(gpu topology.GPU) bool { return gpu.MemoryIsNUMA }))
	allocator := cpualloc.New(machine)
	assert.Equal(t, "0-71", allocator.GetLocalCPUs(topology.NewGPUSet(0, 1)).String())
	exclusiveCPUs := allocator.SelectExclusiveCPUs(topology.NewGPUSet(3), 4, allocator.AllCPUs(), cpuset.New())
	assert.Equal(t, "72-75", exclusiveCPUs.String())
	assert.Equal(t, []int{1}, machine.ListNUMANodeIDs(topology.NewGPUSet(3)))
}

func TestReadMachineWithLostGPU(t *testing.T) {
	testCases := []struct {
		name        string
		injectFault func(*discoverytest.GPU)
	}{
		{
			name:        "handle lookup fails",
			injectFault: func(gpu *discoverytest.GPU) { gpu.IsLost = true },
		},
		{
			name: "GetMinorNumber fails",
			injectFault: func(gpu *discoverytest.GPU) {
				gpu.GetMinorNumberFunc = func() (int, nvml.Return) { return 0, nvml.ERROR_GPU_IS_LOST }
			},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			preset, node := newMockNode("gb200")
			driver := openDriver(t, node)
			beforeFault, err := driver.ReadMachine()
			require.NoError(t, err)
			require.Equal(t, 4, beforeFault.HealthyGPUs().Len())

			testCase.injectFault(node.GPUs[1])
			fromSameSession, err := driver.ReadMachine()
			require.NoError(t, err)
			fromNewSession := discoverMachine(t, node)
			expectedHealthy := topology.NewGPUSet(0, 2, 3)
			for _, machine := range []*topology.Machine{fromSameSession, fromNewSession} {
				assert.Equal(t, expectedHealthy, selectGPUs(machine, 3, gpualloc.ModeLinkStrict))
				assert.Equal(t, preset.ListUUIDs(expectedHealthy), machine.ListUUIDs(machine.HealthyGPUs()))
				assert.Contains(t, machine.GPUs[1].Fault, "NVML query failed")
				assert.NotEqual(t, machine.GPUs[0].DeviceNode(), machine.GPUs[1].DeviceNode(),
					"the lost GPU must not default to the minor number of GPU 0")
			}
		})
	}
}
