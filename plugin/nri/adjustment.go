package nri

import (
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
)

const (
	visibleDevicesEnv             = "NVIDIA_VISIBLE_DEVICES"
	memlockRlimit                 = "RLIMIT_MEMLOCK"
	memoryLimitHookTimeoutSeconds = 60
)

// Options configures the container adjustments of a Plugin.
type Options struct {
	// InjectNICs is true if the administrator has listed the machine's NICs for injection.
	InjectNICs bool
	// MemlockLimit is the RLIMIT_MEMLOCK, in bytes, of a container with
	// injected NICs. It is the highest limit that the runtime can set.
	MemlockLimit uint64
	// MonitoringNamespaces lists the namespaces whose pods may access GPUs through NVIDIA_VISIBLE_DEVICES.
	MonitoringNamespaces []string
	// MemoryLimitCommand is the host command that sets a GPU memory limit.
	// The limit in MiB and the GPU UUIDs are appended as arguments.
	MemoryLimitCommand []string
}

// buildAdjustment returns the cpuset, devices, environment variables and OCI hooks that implement result.
func (p *Plugin) buildAdjustment(
	pod *api.PodSandbox, container *api.Container, result allocation.AllocationResult,
) *api.ContainerAdjustment {
	adjustment := &api.ContainerAdjustment{}
	if result.CPUs != "" {
		adjustment.SetLinuxCPUSetCPUs(result.CPUs)
		adjustment.SetLinuxCPUSetMems(result.Mems)
	}
	if result.GPUs == nil {
		if hasGPURequestInEnv(container) && !p.isGPUAccessByEnvAllowed(pod) {
			disableVisibleDevices(adjustment, container)
		}
		return adjustment
	}
	// Kubelet injects the CDI devices of a ResourceClaim.
	if !result.Claimed {
		for _, uuid := range result.GPUs {
			adjustment.AddCDIDevice(&api.CDIDevice{Name: cdi.FormatGPUDevice(uuid)})
		}
	}
	addEnvIfUnset(adjustment, container, "CUDA_DEVICE_ORDER", "PCI_BUS_ID")
	if p.InjectNICs && len(result.NICs) > 0 {
		p.addNICs(adjustment, container, result.NICs)
	}
	if result.EnforceMemoryLimit {
		p.addMemoryLimitHook(adjustment, result.Allocation)
	}
	return adjustment
}

func (p *Plugin) addNICs(adjustment *api.ContainerAdjustment, container *api.Container, nicNames []string) {
	for _, name := range nicNames {
		adjustment.AddCDIDevice(&api.CDIDevice{Name: cdi.FormatNICDevice(name)})
	}
	// The leading "=" selects exact matching. NCCL otherwise matches prefixes, so mlx5_1 would include mlx5_10.
	addEnvIfUnset(adjustment, container, "NCCL_IB_HCA", "="+strings.Join(nicNames, ","))
	isMemlock := func(rlimit *api.POSIXRlimit) bool { return rlimit.GetType() == memlockRlimit }
	if !slices.ContainsFunc(container.GetRlimits(), isMemlock) {
		adjustment.AddRlimit(memlockRlimit, p.MemlockLimit, p.MemlockLimit)
	}
}

// addMemoryLimitHook sets the share's GPU memory limit in an OCI hook,
// so that the container does not start if the limit cannot be set.
func (p *Plugin) addMemoryLimitHook(adjustment *api.ContainerAdjustment, share allocation.Allocation) {
	args := slices.Concat(p.MemoryLimitCommand, []string{strconv.Itoa(share.MemoryMiB)}, share.GPUs)
	hook := &api.Hook{
		Path: args[0],
		Args: args,
		// An explicit environment prevents the hook from inheriting variables that the pod controls.
		Env:     []string{"PATH=/usr/bin:/bin"},
		Timeout: api.Int(memoryLimitHookTimeoutSeconds),
	}
	adjustment.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{hook}})
}

// isGPUAccessByEnvAllowed reports whether NVIDIA_VISIBLE_DEVICES must be preserved in the
// pod's containers: a conflicting allocator may have set it, or the pod monitors all GPUs.
func (p *Plugin) isGPUAccessByEnvAllowed(pod *api.PodSandbox) bool {
	return p.Conflicts.HasConflict() || slices.Contains(p.MonitoringNamespaces, pod.GetNamespace())
}

// hasGPURequestInEnv reports whether the container's environment would make the NVIDIA container runtime
// inject GPUs. That runtime injects all GPUs into a legacy CUDA image, which sets only CUDA_VERSION.
func hasGPURequestInEnv(container *api.Container) bool {
	effectiveValue := ""
	if values := getEnvValues(container, visibleDevicesEnv); len(values) > 0 {
		effectiveValue = values[len(values)-1]
	}
	switch effectiveValue {
	case "":
		return len(getEnvValues(container, "CUDA_VERSION")) > 0
	case "void", "none":
		return false
	}
	return true
}

// disableVisibleDevices prevents the NVIDIA container runtime from injecting GPUs that were not allocated.
func disableVisibleDevices(adjustment *api.ContainerAdjustment, container *api.Container) {
	// The variable is overwritten because its removal would not be propagated to the runtime.
	adjustment.AddEnv(visibleDevicesEnv, "void")
	// If both the image and the pod spec set the variable, NRI replaces only the first entry, but the
	// last entry takes effect. cdi.NoGPUsDevice sets the variable too, and CDI edits are applied last.
	if len(getEnvValues(container, visibleDevicesEnv)) > 1 {
		adjustment.AddCDIDevice(&api.CDIDevice{Name: cdi.NoGPUsDevice})
	}
}

func addEnvIfUnset(adjustment *api.ContainerAdjustment, container *api.Container, name, value string) {
	if len(getEnvValues(container, name)) == 0 {
		adjustment.AddEnv(name, value)
	}
}

// getEnvValues returns the value of each entry for name in the container's environment, in order.
func getEnvValues(container *api.Container, name string) []string {
	var values []string
	for _, entry := range container.GetEnv() {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			values = append(values, value)
		}
	}
	return values
}
