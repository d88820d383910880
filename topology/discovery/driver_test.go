package discovery_test

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

func TestLoadLibraryWithoutDriver(t *testing.T) {
	driverRoot := t.TempDir()
	_, err := discovery.LoadLibrary(driverRoot)
	assert.ErrorContains(t, err, "no NVIDIA driver: libnvidia-ml.so.1 is not under "+driverRoot)
}

func TestOpenWithDriverNotLoaded(t *testing.T) {
	_, node := newMockNode("t4-4")
	node.NVML.InitFunc = func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }
	_, err := discovery.Open(node.NVML, node.SysFS)
	assert.ErrorIs(t, err, nvml.ERROR_DRIVER_NOT_LOADED)
	assert.ErrorContains(t, err, "check that nvidia-smi works")

	_, err = discovery.Open(node.NVML, fstest.MapFS{})
	assert.ErrorContains(t, err, "check that /sys is mounted", "an empty sysfs is reported before an NVML error")
}

func TestOpenWithCorruptLibrary(t *testing.T) {
	driverRoot := t.TempDir()
	require.NoError(t, os.CopyFS(driverRoot, fstest.MapFS{
		"usr/lib64/libnvidia-ml.so.580.65.06": sysfstest.NewFile("not a library"),
		"usr/lib64/libnvidia-ml.so.1":         sysfstest.NewSymlink("libnvidia-ml.so.580.65.06"),
	}))
	library, err := discovery.LoadLibrary(driverRoot)
	require.NoError(t, err)
	_, node := newMockNode("t4-4")
	_, err = discovery.Open(library, node.SysFS)
	assert.ErrorIs(t, err, nvml.ERROR_LIBRARY_NOT_FOUND)
}
