package nvidia_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	cdiapi "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/cdi/cditest"
	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const (
	libraryDirectory      = "/usr/lib/x86_64-linux-gnu/"
	libCUDAPath           = libraryDirectory + "libcuda.so.580.65.06"
	libNVMLPath           = libraryDirectory + "libnvidia-ml.so.580.65.06"
	persistencedSocket    = "/run/nvidia-persistenced/socket"
	defaultHookPath       = "/usr/bin/nvidia-cdi-hook"
	gpuOperatorDriverRoot = "/run/nvidia/driver"
	nvidiaMajor           = 195
)

// listDriverFiles returns the files that the spec must mount, as paths under the driver root.
func listDriverFiles() []string {
	return []string{
		libCUDAPath,
		libNVMLPath,
		"/usr/bin/nvidia-smi",
		"/lib/firmware/nvidia/580.65.06/gsp_tu10x.bin",
		persistencedSocket,
	}
}

// fixture is a fake host file system with a driver installation, and a mock NVML.
// The minor numbers of its GPUs differ from their indexes.
type fixture struct {
	nvidia.DriverPaths
	t        *testing.T
	machine  *topology.Machine
	mockNode *discoverytest.Node
	// devRoot is the host path of the parent of the "dev" directory.
	devRoot string
}

func newFixture(t *testing.T, paths nvidia.DriverPaths, devRoot string) *fixture {
	machine := presets.NewMachine("t4-4")
	for i, minor := range []int{2, 0, 1, 3} {
		machine.GPUs[i].Minor = minor
		// nvcdi searches the real /sys for DRM device nodes, so the PCI domain must not match a physical GPU.
		machine.GPUs[i].BusID = fmt.Sprintf("fe00:%02x:00.0", i)
	}
	host := &fixture{
		DriverPaths: paths,
		t:           t,
		machine:     machine,
		mockNode:    discoverytest.New(machine),
		devRoot:     devRoot,
	}
	host.createFile(paths.HookPath)
	for _, file := range listDriverFiles() {
		host.createFile(filepath.Join(paths.DriverRoot, file))
	}
	sonameLink := filepath.Join(paths.ResolveDriverRoot(), libraryDirectory, "libnvidia-ml.so.1")
	require.NoError(t, os.Symlink(filepath.Base(libNVMLPath), sonameLink))
	for minor := range 4 {
		host.createDeviceNode(fmt.Sprint("nvidia", minor), minor)
	}
	host.createDeviceNode("nvidiactl", 255)
	host.createDeviceNode("nvidia-uvm", 254)
	return host
}

// newDefaultFixture returns a fixture whose driver and device nodes are in the host's root directory.
func newDefaultFixture(t *testing.T) *fixture {
	return newFixture(t, nvidia.DriverPaths{HostRoot: t.TempDir(), DriverRoot: "/", HookPath: defaultHookPath}, "/")
}

// preparePath creates the parent directory of hostPath, and returns the path of hostPath in this process.
func (f *fixture) preparePath(hostPath string) string {
	path := filepath.Join(f.HostRoot, hostPath)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (f *fixture) createFile(hostPath string) {
	require.NoError(f.t, os.WriteFile(f.preparePath(hostPath), nil, 0o755))
}

func (f *fixture) removeFile(hostPath string) {
	require.NoError(f.t, os.Remove(filepath.Join(f.HostRoot, hostPath)))
}

// createDeviceNode creates a character device node, which the tests never open.
func (f *fixture) createDeviceNode(name string, minor int) {
	path := f.preparePath(filepath.Join(f.devRoot, "dev", name))
	err := syscall.Mknod(path, syscall.S_IFCHR|0o666, nvidiaMajor<<8|minor)
	if os.IsPermission(err) {
		f.t.Skip("mknod requires root, and nvcdi accepts only real device nodes")
	}
	require.NoError(f.t, err)
}

// checkGenerateSpec calls GenerateSpec and returns its error.
func (f *fixture) checkGenerateSpec() error {
	_, err := f.GenerateSpec(f.mockNode.NVML, f.machine)
	return err
}

// writeAndLoadSpecs generates and writes the specs, and loads them as a container runtime does.
func (f *fixture) writeAndLoadSpecs() *cdiapi.Cache {
	spec, err := f.GenerateSpec(f.mockNode.NVML, f.machine)
	require.NoError(f.t, err)
	directory := f.t.TempDir()
	require.NoError(f.t, cdi.WriteSpecs(directory, spec, nil, false))
	return cditest.LoadSpecs(f.t, directory)
}

func (f *fixture) getDeviceName(gpuIndex int) string {
	return cdi.FormatGPUDevice(f.machine.GPUs[gpuIndex].UUID)
}

// mapMounts maps the container path of each mount in edits to its host path.
func mapMounts(edits *cdiapi.ContainerEdits) map[string]string {
	hostPaths := map[string]string{}
	for _, mount := range edits.Mounts {
		hostPaths[mount.ContainerPath] = mount.HostPath
	}
	return hostPaths
}

// injectDevice applies deviceName to an empty OCI runtime spec. The type parameter is inferred from
// Cache.InjectDevices, which avoids a direct dependency on the runtime-spec module.
func injectDevice[Spec any](t *testing.T, inject func(*Spec, ...string) ([]string, error), deviceName string) *Spec {
	ociSpec := new(Spec)
	_, err := inject(ociSpec, deviceName)
	require.NoError(t, err)
	return ociSpec
}
