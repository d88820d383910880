package topology_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// GPUs 2 and 3 get different NICs, whether they are allocated to one pod or to two.
func TestListNICNamesWithTwoNICsOnOneSwitch(t *testing.T) {
	machine := presets.NewMachine("dgx-a100")
	assert.Equal(t, []string{"mlx5_2", "mlx5_3"}, machine.ListNICNames(topology.NewGPUSet(2, 3)))
	assert.Equal(t, []string{"mlx5_2"}, machine.ListNICNames(topology.NewGPUSet(2)))
	assert.Equal(t, []string{"mlx5_3"}, machine.ListNICNames(topology.NewGPUSet(3)))
}

// GPUs 0 and 1 share the NIC on their PCIe switch, although a more distant NIC is unused.
func TestListNICNamesWithOneNICOnOneSwitch(t *testing.T) {
	assert.Equal(t, []string{"mlx5_0"}, presets.NewMachine("dgx1-v100").ListNICNames(topology.NewGPUSet(0, 1)))
}

func TestWithNICsFiltersNICsAndLinks(t *testing.T) {
	machine := presets.NewMachine("dgx1-v100")
	filtered := machine.WithNICs([]string{"mlx5_[13]"})
	assert.Equal(t, topology.NewGPUSet(2, 3, 6, 7), filtered.FindGPUsNearNIC())
	assert.Equal(t, []string{"mlx5_1"}, filtered.ListNICNames(topology.NewGPUSet(0)))
	assert.Empty(t, machine.WithNICs(nil).ListNICNames(machine.AllGPUs()))
	assert.Equal(t, presets.NewMachine("dgx1-v100"), machine, "WithNICs must not modify its receiver")
}
