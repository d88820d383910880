package nvidia_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/cdi/cditest"
	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
)

func TestGenerateSpecWithInstallationLayouts(t *testing.T) {
	directory := t.TempDir()
	for _, testCase := range []struct {
		name    string
		paths   nvidia.DriverPaths
		devRoot string
	}{
		{
			name:    "driver in the host root",
			paths:   nvidia.DriverPaths{HostRoot: t.TempDir(), DriverRoot: "/", HookPath: defaultHookPath},
			devRoot: "/",
		},
		{
			name: "driver container with its own device nodes",
			paths: nvidia.DriverPaths{
				HostRoot:   t.TempDir(),
				DriverRoot: gpuOperatorDriverRoot,
				HookPath:   "/usr/local/nvidia/toolkit/nvidia-cdi-hook",
			},
			devRoot: gpuOperatorDriverRoot,
		},
		{
			name: "driver directory with host device nodes",
			paths: nvidia.DriverPaths{
				HostRoot:   t.TempDir() + "/",
				DriverRoot: "/opt/nvidia/",
				HookPath:   "/opt/nvidia/bin/nvidia-cdi-hook",
			},
			devRoot: "/",
		},
		{
			name: "agent outside a container",
			paths: nvidia.DriverPaths{
				HostRoot:   "/",
				DriverRoot: directory + gpuOperatorDriverRoot,
				HookPath:   directory + "/nvidia-cdi-hook",
			},
			devRoot: directory + gpuOperatorDriverRoot,
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			host := newFixture(t, testCase.paths, testCase.devRoot)
			_, err := discovery.LoadLibrary(host.ResolveDriverRoot())
			require.NoError(t, err)
			cache := host.writeAndLoadSpecs()
			assert.Len(t, cache.ListDevices(), 4+1)
			for _, gpu := range host.machine.GPUs {
				edits := cditest.GetDeviceEdits(t, cache, cdi.FormatGPUDevice(gpu.UUID))
				expectedNodes := map[string]string{}
				gpuNode := fmt.Sprint("/dev/nvidia", gpu.Minor)
				for _, node := range []string{"/dev/nvidiactl", "/dev/nvidia-uvm", gpuNode} {
					expectedNodes[node] = filepath.Join(testCase.devRoot, node)
				}
				assert.Equal(t, expectedNodes, cditest.MapDeviceNodes(edits))
				for _, file := range listDriverFiles() {
					assert.Equal(t, filepath.Join(host.DriverRoot, file), mapMounts(edits)[file])
				}
				assert.Contains(t, edits.Env, "NVIDIA_VISIBLE_DEVICES=void")
				require.NotEmpty(t, edits.Hooks)
				for _, hook := range edits.Hooks {
					assert.Equal(t, host.HookPath, hook.Path)
					assert.NotContains(t, hook.Args, "apply-cuda-memory-limits")
					assert.NotContains(t, hook.Args, "update-application-profile")
				}
				encoded, err := json.Marshal(edits)
				require.NoError(t, err)
				if host.HostRoot != "/" {
					assert.NotContains(t, string(encoded), filepath.Clean(host.HostRoot))
				}
			}
		})
	}
}

func TestIsSpecStaleAfterMountSourceRemoval(t *testing.T) {
	host := newFixture(t, nvidia.DriverPaths{HostRoot: t.TempDir(), DriverRoot: "/", HookPath: "/hook"}, "/")
	host.createFile(os.DevNull)
	spec := host.writeAndLoadSpecs().GetDevice(host.getDeviceName(0)).GetSpec().Spec
	assert.False(t, host.IsSpecStale(spec))

	host.removeFile(persistencedSocket)
	assert.True(t, host.IsSpecStale(spec))

	regenerated := host.writeAndLoadSpecs().GetDevice(host.getDeviceName(0)).GetSpec().Spec
	assert.False(t, host.IsSpecStale(regenerated))
}

func TestInjectDevicesAllowsOnlyAllocatedMinor(t *testing.T) {
	driverRoot := t.TempDir()
	paths := nvidia.DriverPaths{HostRoot: "/", DriverRoot: driverRoot, HookPath: driverRoot + "/hook"}
	host := newFixture(t, paths, driverRoot)
	ociSpec := injectDevice(t, host.writeAndLoadSpecs().InjectDevices, host.getDeviceName(0))
	var actualRules []string
	for _, rule := range ociSpec.Linux.Resources.Devices {
		actualRules = append(actualRules, fmt.Sprintf("%s %d:%d", rule.Type, *rule.Major, *rule.Minor))
	}
	assert.ElementsMatch(t, []string{"c 195:2", "c 195:254", "c 195:255"}, actualRules)
	for _, mount := range ociSpec.Mounts {
		_, err := os.Stat(mount.Source)
		assert.NoError(t, err)
	}
}

func TestGenerateSpecWithMissingDeviceNode(t *testing.T) {
	for _, testCase := range []struct {
		name  string
		minor int
	}{
		{name: "nvidia1", minor: 1},
		{name: "nvidia-uvm", minor: 254},
		{name: "nvidiactl", minor: 255},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			host := newDefaultFixture(t)
			nodePath := "/dev/" + testCase.name
			host.removeFile(nodePath)
			require.ErrorContains(t, host.checkGenerateSpec(), nodePath+" does not exist yet")

			host.createDeviceNode(testCase.name, testCase.minor)
			edits := cditest.GetDeviceEdits(t, host.writeAndLoadSpecs(), host.getDeviceName(2))
			assert.Contains(t, cditest.MapDeviceNodes(edits), nodePath)
		})
	}
}

func TestGenerateSpecOmitsUnhealthyGPUs(t *testing.T) {
	host := newDefaultFixture(t)
	host.mockNode.GPUs[0].IsLost = true
	host.machine.GPUs[0].Fault = "off the bus"
	host.removeFile("/dev/nvidia2")
	cache := host.writeAndLoadSpecs()
	assert.Nil(t, cache.GetDevice(host.getDeviceName(0)))
	assert.Contains(t, cditest.MapDeviceNodes(cditest.GetDeviceEdits(t, cache, host.getDeviceName(1))), "/dev/nvidia0")

	for i := range host.machine.GPUs {
		host.machine.GPUs[i].Fault = "off the bus"
	}
	assert.Equal(t, []string{cdi.NoGPUsDevice}, host.writeAndLoadSpecs().ListDevices())
}

func TestGenerateSpecWithIncompleteInstallation(t *testing.T) {
	for _, testCase := range []struct{ name, missingPath, expectedError string }{
		{name: "missing hook", missingPath: defaultHookPath, expectedError: "install the NVIDIA Container Toolkit"},
		{name: "missing libcuda", missingPath: libCUDAPath, expectedError: "has no libcuda.so"},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			host := newDefaultFixture(t)
			host.removeFile(testCase.missingPath)
			assert.ErrorContains(t, host.checkGenerateSpec(), testCase.expectedError)
		})
	}
}

func TestGenerateSpecWithKernelModuleVersionMismatch(t *testing.T) {
	host := newDefaultFixture(t)
	host.mockNode.NVML.SystemGetDriverVersionFunc = discoverytest.NewGetter("575.57.08")
	assert.ErrorContains(t, host.checkGenerateSpec(), "575.57.08")
}

func TestGenerateSpecWithHookPathPrefixedByHostRoot(t *testing.T) {
	hostRoot := t.TempDir()
	hookPath := hostRoot + "-tools/nvidia-cdi-hook"
	host := newFixture(t, nvidia.DriverPaths{HostRoot: hostRoot, DriverRoot: "/", HookPath: hookPath}, "/")
	edits := cditest.GetDeviceEdits(t, host.writeAndLoadSpecs(), host.getDeviceName(0))
	assert.Equal(t, hookPath, edits.Hooks[0].Path)
}

func TestGenerateSpecWithAbsoluteSymlinks(t *testing.T) {
	paths := nvidia.DriverPaths{HostRoot: t.TempDir(), DriverRoot: gpuOperatorDriverRoot, HookPath: "/opt/toolkit/hook"}
	host := newFixture(t, paths, gpuOperatorDriverRoot)
	require.NoError(t, os.Symlink("/run", host.preparePath("/var/run")))
	require.NoError(t, os.Symlink("/opt/toolkit", host.preparePath("/usr/local/toolkit")))
	host.DriverRoot = "/var/run/nvidia/driver"
	host.HookPath = "/usr/local/toolkit/hook"

	_, err := discovery.LoadLibrary(host.ResolveDriverRoot())
	require.NoError(t, err)
	edits := cditest.GetDeviceEdits(t, host.writeAndLoadSpecs(), host.getDeviceName(0))
	assert.Equal(t, gpuOperatorDriverRoot+libCUDAPath, mapMounts(edits)[libCUDAPath])
}

func TestGenerateSpecWithSymlinkLoopInDriverRoot(t *testing.T) {
	host := newDefaultFixture(t)
	require.NoError(t, os.Symlink("loop", host.preparePath("/loop")))
	host.DriverRoot = "/loop"
	assert.ErrorIs(t, host.checkGenerateSpec(), syscall.ELOOP)
}

// NVML counts references: an unmatched Shutdown would close the session that the agent opened.
func TestGenerateSpecBalancesNVMLInitAndShutdown(t *testing.T) {
	host := newDefaultFixture(t)
	require.NoError(t, host.checkGenerateSpec())
	assert.Len(t, host.mockNode.NVML.ShutdownCalls(), len(host.mockNode.NVML.InitCalls()))
}
