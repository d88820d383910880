package discovery_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

func TestReadMachinePairsNICsByPCILocation(t *testing.T) {
	_, node := newMockNode("pcie-8")
	// The uverbs numbers are in the opposite order to the NIC names.
	nics := []topology.NIC{{Name: "mlx5_0", Verbs: "uverbs1"}, {Name: "mlx5_1", Verbs: "uverbs0"}}
	sysfstest.AddNIC(node.SysFS, nics[0], "pci0000:00/port0/up/down-nic/0000:0a:00.0", 0)
	sysfstest.AddNIC(node.SysFS, nics[1], "pci0000:f0/0000:f0:01.0/0000:f1:00.0", 1)
	machine := discoverMachine(t, node)
	assert.Equal(t, nics, machine.NICs)
	assert.Equal(t, []topology.Link{topology.PIX, topology.SYS}, machine.NICLinks[0])
	assert.Equal(t, []string{"mlx5_0"}, machine.ListNICNames(topology.NewGPUSet(0, 1)))
	assert.Equal(t, topology.NewGPUSet(0, 1), machine.FindGPUsNearNIC())
}

func TestReadMachineWithNICOnSeparateRootComplex(t *testing.T) {
	_, node := newMockNode("t4-4")
	nic := topology.NIC{Name: "mlx5_0", Verbs: "uverbs0"}
	sysfstest.AddNIC(node.SysFS, nic, "pci0000:f0/0000:f0:01.0/0000:f1:00.0", 1)
	machine := discoverMachine(t, node)
	expectedLinks := [][]topology.Link{{topology.SYS}, {topology.SYS}, {topology.NODE}, {topology.NODE}}
	assert.Equal(t, expectedLinks, machine.NICLinks)

	allocator := gpualloc.New(machine)
	request := gpualloc.Request{GPUCount: 2, NIC: gpualloc.NICNearStrict}
	assert.Equal(t, topology.NewGPUSet(2, 3), allocator.SelectGPUs(request, gpualloc.NewCandidates(machine.AllGPUs())))
	assert.Contains(t, allocator.DescribeGPUs(request, topology.NewGPUSet(2, 3)), "farthest NIC at NODE")
}
