package cdi_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/cdi/cditest"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const descriptionPath = "/run/machine.json"

func TestWriteSpecsWithSimulatedDevices(t *testing.T) {
	directory := t.TempDir()
	machine := presets.NewMachine("dgx1-v100")
	machine.GPUs[0].Minor = 5
	machine.GPUs[5].Minor = 0
	require.NoError(t, cdi.WriteSpecs(directory, cdi.BuildSimulatedSpec(machine, descriptionPath), machine.NICs, true))
	cache := cditest.LoadSpecs(t, directory)

	gpuEdits := cditest.GetDeviceEdits(t, cache, cdi.FormatGPUDevice(machine.GPUs[0].UUID))
	assert.Equal(t, map[string]string{"/dev/nvidia5": os.DevNull}, cditest.MapDeviceNodes(gpuEdits))
	assert.Equal(t, []string{"NVIDIA_VISIBLE_DEVICES=void"}, gpuEdits.Env)
	require.Len(t, gpuEdits.Mounts, 1)
	assert.Equal(t, descriptionPath, gpuEdits.Mounts[0].HostPath)
	assert.Equal(t, cdi.SimulatedMachinePath, gpuEdits.Mounts[0].ContainerPath)

	nicEdits := cditest.GetDeviceEdits(t, cache, cdi.FormatNICDevice("mlx5_2"))
	assert.Equal(t, map[string]string{
		"/dev/infiniband/rdma_cm": os.DevNull,
		"/dev/infiniband/uverbs2": os.DevNull,
	}, cditest.MapDeviceNodes(nicEdits))
}

func TestWriteSpecsWithHostNICs(t *testing.T) {
	directory := t.TempDir()
	gpuSpec := cdi.BuildSimulatedSpec(presets.NewMachine("t4-4"), descriptionPath)
	nics := []topology.NIC{{Name: "mlx5_0", Verbs: "uverbs1"}, {Name: "mlx5_1", Verbs: "uverbs0"}}
	require.NoError(t, cdi.WriteSpecs(directory, gpuSpec, nics, false))

	edits := cditest.GetDeviceEdits(t, cditest.LoadSpecs(t, directory), cdi.FormatNICDevice("mlx5_0"))
	assert.Equal(t, map[string]string{
		"/dev/infiniband/rdma_cm": "/dev/infiniband/rdma_cm",
		"/dev/infiniband/uverbs1": "/dev/infiniband/uverbs1",
	}, cditest.MapDeviceNodes(edits))
}

func TestWriteSpecsRemovesStaleDevices(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "nonexistent")
	oldMachine := presets.NewMachine("dgx2")
	oldSpec := cdi.BuildSimulatedSpec(oldMachine, descriptionPath)
	require.NoError(t, cdi.WriteSpecs(directory, oldSpec, oldMachine.NICs, true))
	require.Len(t, cditest.LoadSpecs(t, directory).ListDevices(), 16+8+1)

	// The first iteration removes the NIC spec file. In the second, that file does not exist.
	newMachine := presets.NewMachine("t4-4")
	for range 2 {
		require.NoError(t, cdi.WriteSpecs(directory, cdi.BuildSimulatedSpec(newMachine, descriptionPath), nil, true))
		assert.Len(t, cditest.LoadSpecs(t, directory).ListDevices(), 4+1)
	}
	edits := cditest.GetDeviceEdits(t, cditest.LoadSpecs(t, directory), cdi.NoGPUsDevice)
	assert.Equal(t, []string{"NVIDIA_VISIBLE_DEVICES=void"}, edits.Env)
}

func TestWriteSpecsWithInvalidNICName(t *testing.T) {
	gpuSpec := cdi.BuildSimulatedSpec(presets.NewMachine("t4-4"), descriptionPath)
	err := cdi.WriteSpecs(t.TempDir(), gpuSpec, []topology.NIC{{Name: "no spaces", Verbs: "uverbs0"}}, true)
	assert.ErrorContains(t, err, "gpu-affinity.nri.io-nic.json")
}
