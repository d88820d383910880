// Package preflight checks whether a node's runtime and kubelet are configured for safe GPU allocation.
// The doctor command prints the results, and the agent advertises no GPUs until the required checks pass.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/gpu-affinity/gpu-affinity/plugin/cri"
	"github.com/gpu-affinity/gpu-affinity/plugin/kubelet"
)

// CDIDirectory is the directory in which the agent writes its CDI specs.
const CDIDirectory = "/run/cdi"

const (
	runtimeRequestTimeout   = 10 * time.Second
	nvidiaRuntimeConfigPath = "/etc/nvidia-container-runtime/config.toml"
	// visibleDevicesSetting controls whether nvidia-container-runtime applies NVIDIA_VISIBLE_DEVICES
	// in unprivileged containers. It defaults to true.
	visibleDevicesSetting = "accept-nvidia-visible-devices-envvar-when-unprivileged"
	dropInRemediation     = "copy gpu-affinity.toml to /etc/containerd/conf.d/, " +
		"check that containerd's config imports that directory, and restart containerd"
)

var visibleDevicesDisabledPattern = regexp.MustCompile(`(?m)^\s*` + visibleDevicesSetting + `\s*=\s*false`)

// Checker runs the preflight checks on one node.
type Checker struct {
	// HostRoot is the mount point of the host's root filesystem in this process.
	HostRoot string
	Runtime  runtimeClient
	// NRISocket is the path of the NRI socket, including the HostRoot prefix.
	NRISocket string
	Kubelet   kubelet.RootDirectory
}

// runtimeClient is the subset of cri.Client that the checks call.
type runtimeClient interface {
	GetInfo(ctx context.Context) (cri.Info, error)
	IsDefaultValidatorEnabled(ctx context.Context) (bool, error)
}

// CheckRuntime checks the prerequisites for injecting a GPU into a container: the containerd version, NRI and CDI.
// If containerd is unreachable, it returns a single failed result.
func (c Checker) CheckRuntime(ctx context.Context) []CheckResult {
	ctx, cancel := context.WithTimeout(ctx, runtimeRequestTimeout)
	defer cancel()
	info, err := c.Runtime.GetInfo(ctx)
	if err != nil {
		return []CheckResult{{
			Name:        "runtime",
			Message:     fmt.Sprintf("containerd is unreachable (%v)", err),
			Remediation: "start containerd, or set its socket path (--containerd-socket, chart value containerdSocket)",
		}}
	}
	return []CheckResult{checkRuntimeVersion(info), c.checkNRI(), checkCDI(info)}
}

func checkRuntimeVersion(info cri.Info) CheckResult {
	result := CheckResult{Name: "runtime", Message: info.Name + " " + info.Version}
	runtimeVersion, err := version.ParseGeneric(info.Version)
	if info.Name != "containerd" || err != nil || runtimeVersion.LessThan(version.MajorMinor(2, 2)) {
		result.Message += " would start a GPU container without its GPUs"
		result.Remediation = "use containerd 2.2 or later"
	}
	return result
}

func (c Checker) checkNRI() CheckResult {
	result := CheckResult{Name: "NRI", Message: "enabled"}
	// A stream connection would block containerd until the plugin registration timed out, and the socket file
	// remains after containerd is killed. A datagram connection fails with EPROTOTYPE only if the socket is open.
	if _, err := net.Dial("unixgram", c.NRISocket); !errors.Is(err, syscall.EPROTOTYPE) {
		hostPath := strings.TrimPrefix(c.NRISocket, strings.TrimSuffix(c.HostRoot, "/"))
		result.Message = "there is no NRI socket at " + hostPath
		result.Remediation = dropInRemediation
	}
	return result
}

func checkCDI(info cri.Info) CheckResult {
	result := CheckResult{Name: "CDI", Message: "enabled"}
	hasSpecDirectory := slices.ContainsFunc(info.CDIDirectories, func(directory string) bool {
		return strings.TrimPrefix(filepath.Clean(directory), "/var") == CDIDirectory
	})
	isDisabled := info.EnableCDI != nil && !*info.EnableCDI
	if !hasSpecDirectory || isDisabled {
		result.Message = "containerd does not read CDI specs from /var" + CDIDirectory
		result.Remediation = "in containerd's config, add that directory to cdi_spec_dirs " +
			"and remove any enable_cdi = false; then restart containerd"
	}
	return result
}

// CheckDefaultValidator checks that containerd rejects GPU containers while the agent is unavailable.
func (c Checker) CheckDefaultValidator(ctx context.Context) CheckResult {
	ctx, cancel := context.WithTimeout(ctx, runtimeRequestTimeout)
	defer cancel()
	result := CheckResult{Name: "validator", Message: "enabled"}
	isEnabled, err := c.Runtime.IsDefaultValidatorEnabled(ctx)
	switch {
	case err != nil:
		result.Message = fmt.Sprintf("checking NRI's default validator failed: %v", err)
		result.Skipped = true
		if !errors.Is(err, cri.ErrNoAgent) {
			result.Remediation = "check containerd's log"
		}
	case !isEnabled:
		result.Message = "NRI's default validator is disabled, " +
			"so GPU containers would start without GPUs while the agent is unavailable"
		result.Remediation = dropInRemediation
	}
	return result
}

// CheckConflictingAllocators checks that no other device plugin or DRA driver allocates the node's GPUs.
func (c Checker) CheckConflictingAllocators() CheckResult {
	result := CheckResult{Name: "other allocators", Message: "none"}
	if socketPath := c.Kubelet.FindConflictingSocket(); socketPath != "" {
		result.Message = "another GPU allocator listens on " + socketPath
		result.Remediation = "remove that allocator from this node, or exclude the node from the gpu-affinity DaemonSet"
	}
	return result
}

// CheckDefaultRuntime checks that a container cannot obtain GPUs by setting NVIDIA_VISIBLE_DEVICES
// while the agent is unavailable.
func (c Checker) CheckDefaultRuntime(ctx context.Context) CheckResult {
	ctx, cancel := context.WithTimeout(ctx, runtimeRequestTimeout)
	defer cancel()
	result := CheckResult{Name: "default runtime"}
	info, err := c.Runtime.GetInfo(ctx)
	if err != nil {
		result.Message = "unknown"
		result.Skipped = true
		return result
	}
	result.Message = info.Containerd.DefaultRuntime
	if strings.Contains(info.Containerd.DefaultRuntime, "nvidia") && !c.isVisibleDevicesDisabled() {
		result.Message += ", which applies NVIDIA_VISIBLE_DEVICES in any pod while the agent is unavailable"
		result.Remediation = fmt.Sprintf("make runc the default runtime, or set %s = false in %s",
			visibleDevicesSetting, nvidiaRuntimeConfigPath)
	}
	return result
}

func (c Checker) isVisibleDevicesDisabled() bool {
	// If the file is missing, visibleDevicesSetting has its default value.
	config, _ := os.ReadFile(filepath.Join(c.HostRoot, nvidiaRuntimeConfigPath))
	return visibleDevicesDisabledPattern.Match(config)
}

// CheckCPUManager reports whether kubelet or gpu-affinity pins CPUs. It never fails, because both are supported.
func (c Checker) CheckCPUManager() CheckResult {
	result := CheckResult{Name: "CPU manager", Message: "none, so gpu-affinity pins CPUs"}
	if c.Kubelet.HasStaticCPUPolicy() {
		result.Message = "static, so kubelet pins CPUs and gpu-affinity only prefers GPUs near them"
	}
	return result
}
