package inventory

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
)

func TestOpenNVIDIASourceWithoutDriver(t *testing.T) {
	source, err := OpenNVIDIASource(nvidia.DriverPaths{HostRoot: t.TempDir(), DriverRoot: "/"})
	require.ErrorContains(t, err, "no NVIDIA driver")
	assert.Nil(t, source, "a missing driver must not fall back to a simulation")
}

func TestSimulatedSourceOnTwoNodes(t *testing.T) {
	var previousNodeUUIDs []string
	for _, nodeName := range []string{"a", "b"} {
		t.Run("node "+nodeName, func(t *testing.T) {
			stateDirectory := t.TempDir()
			source, err := NewSimulatedSource("t4-4", nodeName, stateDirectory)
			require.NoError(t, err)
			machine, err := source.ReadMachine()
			require.NoError(t, err)
			assert.True(t, machine.Simulated)

			spec, err := source.GenerateSpec(machine)
			require.NoError(t, err)
			assert.Len(t, spec.Devices, 4)
			assert.FileExists(t, filepath.Join(stateDirectory, "machine.json"))

			assert.NotContains(t, previousNodeUUIDs, machine.GPUs[0].UUID)
			previousNodeUUIDs = machine.ListUUIDs(machine.AllGPUs())
		})
	}
}
