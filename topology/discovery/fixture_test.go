package discovery_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// newMockNode returns a preset machine and the mock hardware for it.
func newMockNode(presetName string) (*topology.Machine, *discoverytest.Node) {
	machine := presets.NewMachine(presetName)
	return machine, discoverytest.New(machine)
}

func openDriver(t *testing.T, node *discoverytest.Node) *discovery.Driver {
	t.Helper()
	driver, err := discovery.Open(node.NVML, node.SysFS)
	require.NoError(t, err)
	t.Cleanup(driver.Close)
	return driver
}

// discoverMachine reads the topology of node in a new NVML session.
func discoverMachine(t *testing.T, node *discoverytest.Node) *topology.Machine {
	t.Helper()
	machine, err := openDriver(t, node).ReadMachine()
	require.NoError(t, err)
	return machine
}

// selectGPUs returns the GPUs that the allocator selects when every healthy GPU is free.
func selectGPUs(machine *topology.Machine, gpuCount int, mode gpualloc.Mode) topology.GPUSet {
	request := gpualloc.Request{GPUCount: gpuCount, Mode: mode}
	return gpualloc.New(machine).SelectGPUs(request, gpualloc.NewCandidates(machine.HealthyGPUs()))
}
