package kubelet_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/kubelet"
)

const checkpointPath = "device-plugins/kubelet_internal_checkpoint"

// createRootDirectory avoids t.TempDir, whose path exceeds the length limit of a Unix socket address.
func createRootDirectory(t *testing.T) kubelet.RootDirectory {
	t.Helper()
	root, err := os.MkdirTemp("", "kubelet")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(root)) })
	for _, subdirectory := range []string{"device-plugins", "plugins_registry"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, subdirectory), 0o700))
	}
	return kubelet.RootDirectory(root)
}

func writeFile(t *testing.T, root kubelet.RootDirectory, relativePath, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(string(root), relativePath), []byte(content), 0o600))
}

func TestFindConflictingSocket(t *testing.T) {
	testCases := []struct {
		name             string
		socketPath       string
		expectedConflict bool
	}{
		{"GPU device plugin", "device-plugins/nvidia-gpu.sock", true},
		{"MIG device plugin", "device-plugins/nvidia-mig-1g.5gb.sock", true},
		{"vGPU device plugin", "device-plugins/nvidia-vgpu-number.sock", true},
		{"GPU DRA driver", "plugins_registry/gpu.nvidia.com-reg.sock", true},
		{"kubelet", "device-plugins/kubelet.sock", false},
		{"network plugin", "plugins_registry/nvidia.com_hostdev.sock", false},
		{"compute domain DRA driver", "plugins_registry/compute-domain.nvidia.com-reg.sock", false},
		{"gpu-affinity DRA driver", "plugins_registry/" + apis.DriverName + "-reg.sock", false},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			root := createRootDirectory(t)
			address := &net.UnixAddr{Name: filepath.Join(string(root), testCase.socketPath)}
			listener, err := net.ListenUnix("unix", address)
			require.NoError(t, err)
			assert.Equal(t, testCase.expectedConflict, root.FindConflictingSocket() != "")

			listener.SetUnlinkOnClose(false)
			require.NoError(t, listener.Close())
			assert.Empty(t, root.FindConflictingSocket(), "a socket file without a listener is not a conflict")
		})
	}
}

func TestHasDevicePluginAllocation(t *testing.T) {
	root := createRootDirectory(t)
	assert.False(t, root.HasDevicePluginAllocation("a"))

	writeFile(t, root, checkpointPath, `{"Data":{"PodDeviceEntries":[
		{"PodUID":"a","ResourceName":"nvidia.com/gpu","DeviceIDs":{"0":["GPU-1"]}},
		{"PodUID":"b","ResourceName":"nvidia.com/hostdev"}]},"Checksum":1}`)
	assert.True(t, root.HasDevicePluginAllocation("a"))
	assert.False(t, root.HasDevicePluginAllocation("b"))
}

func TestCheckStaleRegistrations(t *testing.T) {
	root := createRootDirectory(t)
	assert.NoError(t, root.CheckStaleRegistrations(apis.ResourceVGPUNumber))

	writeFile(t, root, checkpointPath, `{"Data":{"RegisteredDevices":{"nvidia.com/gpu":[]}},"Checksum":1}`)
	assert.NoError(t, root.CheckStaleRegistrations(apis.ResourceVGPUNumber))
	err := root.CheckStaleRegistrations(apis.ResourceVGPUNumber, apis.ResourceGPU)
	assert.ErrorContains(t, err, `resource "nvidia.com/gpu" is still registered to a device plugin`)
}

func TestHasStaticCPUPolicy(t *testing.T) {
	root := createRootDirectory(t)
	assert.False(t, root.HasStaticCPUPolicy(), "cpu_manager_state is missing")

	testCases := []struct {
		name     string
		state    string
		expected bool
	}{
		{"static policy", `{"policyName":"static","defaultCpuSet":"0-3"}`, true},
		{"none policy", `{"policyName":"none"}`, false},
		{"invalid JSON", "{", false},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			writeFile(t, root, "cpu_manager_state", testCase.state)
			assert.Equal(t, testCase.expected, root.HasStaticCPUPolicy())
		})
	}
}
