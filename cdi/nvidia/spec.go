// Package nvidia generates the CDI spec of physical GPUs with NVIDIA's nvcdi library. It requires cgo.
package nvidia

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

// GenerateSpec returns the CDI spec for the healthy GPUs of machine: device nodes, driver file mounts and hooks.
func (p DriverPaths) GenerateSpec(library nvml.Interface, machine *topology.Machine) (*specs.Spec, error) {
	if machine.HealthyGPUs() == 0 {
		return &specs.Spec{Kind: cdi.GPUKind}, nil
	}
	if err := p.checkHostPathExists(p.HookPath); err != nil {
		return nil, fmt.Errorf("CDI hook %s not found on the host: install the NVIDIA Container Toolkit, "+
			"or set the hook path to its nvidia-cdi-hook: %w", p.HookPath, err)
	}
	hostRoot, err := p.resolveHostPath("/")
	if err != nil {
		return nil, err
	}
	driverRoot, err := p.resolveHostPath(p.DriverRoot)
	if err != nil {
		return nil, err
	}
	// A driver container has its own device nodes under driverRoot. Other installations use the host's /dev.
	devRoot := driverRoot
	if _, err := os.Stat(filepath.Join(driverRoot, "dev", "nvidiactl")); err != nil {
		devRoot = hostRoot
	}
	generator, err := newGenerator(library, driverRoot, devRoot, p.HookPath)
	if err != nil {
		return nil, fmt.Errorf("initializing nvcdi with driver root %s: %w", p.DriverRoot, err)
	}
	generated, err := generator.GetSpec(machine.ListUUIDs(machine.HealthyGPUs())...)
	if err != nil {
		return nil, fmt.Errorf("generating the CDI spec from driver root %s: %w", p.DriverRoot, err)
	}
	spec := generated.Raw()
	if err := convertToHostPaths(spec, hostRoot, devRoot); err != nil {
		return nil, err
	}
	// nvcdi succeeds if only NVML is installed, which some distributions package separately from libcuda.
	if !slices.ContainsFunc(spec.ContainerEdits.Mounts, isLibCUDAMount) {
		return nil, fmt.Errorf("driver root %s has no libcuda.so that matches the driver version: "+
			"install the driver's compute libraries", p.DriverRoot)
	}
	return spec, checkDeviceNodes(spec, machine)
}

// newGenerator returns an nvcdi generator that names devices by UUID.
// driverRoot and devRoot are paths in this process, and hookPath is a host path.
func newGenerator(library nvml.Interface, driverRoot, devRoot, hookPath string) (nvcdi.Interface, error) {
	uuidNamer, err := nvcdi.NewDeviceNamer(nvcdi.DeviceNameStrategyUUID)
	if err != nil {
		return nil, err
	}
	return nvcdi.New(
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(library),
		nvcdi.WithLogger(discovery.NewErrorLogger()),
		nvcdi.WithVendor(cdi.Vendor),
		nvcdi.WithClass("gpu"),
		nvcdi.WithDeviceNamers(uuidNamer),
		nvcdi.WithDriverRoot(driverRoot),
		nvcdi.WithDevRoot(devRoot),
		nvcdi.WithNVIDIACDIHookPath(hookPath),
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
		nvcdi.WithDisabledHooks(
			// This hook sets GPU memory limits from environment variables that the pod's author controls.
			"apply-cuda-memory-limits",
			// This hook only restricts the GPUs that EGL and Vulkan enumerate, and requires toolkit 1.20 or later.
			"update-application-profile",
		),
	)
}

func isLibCUDAMount(mount *specs.Mount) bool {
	return strings.HasPrefix(filepath.Base(mount.HostPath), "libcuda.so.")
}

// IsSpecStale reports whether a file that spec mounts is missing on the host, as happens after a driver upgrade or
// when a driver daemon stops. The runtime cannot start a container with a stale spec.
func (p DriverPaths) IsSpecStale(spec *specs.Spec) bool {
	return slices.ContainsFunc(spec.ContainerEdits.Mounts, func(mount *specs.Mount) bool {
		return p.checkHostPathExists(mount.HostPath) != nil
	})
}

// checkDeviceNodes returns an error if spec omits a control device node or the device node of a healthy GPU.
// nvcdi silently skips device nodes that do not exist yet, so a container would start without access to its GPU.
func checkDeviceNodes(spec *specs.Spec, machine *topology.Machine) error {
	requiredPaths := []string{"/dev/nvidiactl", "/dev/nvidia-uvm"}
	for gpu := range machine.HealthyGPUs().All() {
		requiredPaths = append(requiredPaths, machine.GPUs[gpu].DeviceNode())
	}
	nodes := slices.Clone(spec.ContainerEdits.DeviceNodes)
	for _, device := range spec.Devices {
		nodes = append(nodes, device.ContainerEdits.DeviceNodes...)
	}
	for _, path := range requiredPaths {
		if !slices.ContainsFunc(nodes, func(node *specs.DeviceNode) bool { return node.Path == path }) {
			return fmt.Errorf("device node %s does not exist yet: "+
				"run `nvidia-smi -L && nvidia-modprobe -u -c 0` on the host, at every boot", path)
		}
	}
	return nil
}
