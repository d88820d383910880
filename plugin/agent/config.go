package agent

import (
	"path/filepath"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/cri"
	"github.com/gpu-affinity/gpu-affinity/plugin/inventory"
	"github.com/gpu-affinity/gpu-affinity/plugin/kubelet"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

// These paths are the same on the host and in the agent's container.
const (
	stateDirectory = "/run/gpu-affinity"
	// hookExecutablePath is not under /run, which is often mounted noexec.
	hookExecutablePath = "/var/lib/gpu-affinity/gpu-affinity"
)

// HostConfig contains the node's paths and addresses. The agent and the doctor command share it.
type HostConfig struct {
	nvidia.DriverPaths
	// RuntimeSocket is the host path of containerd's socket, without the HostRoot prefix.
	RuntimeSocket string
	// NRISocket is the host path of the NRI socket, without the HostRoot prefix.
	NRISocket string
	// KubeletDirectory is kubelet's --root-dir. It must be mounted at the same path in the agent's container.
	KubeletDirectory string
	// Machine is a machine description to simulate. If it is empty, the NVIDIA driver is used.
	Machine  string
	NodeName string
	// ListenAddress is the address of the agent's HTTP server.
	ListenAddress string
}

// Config is the agent's complete configuration.
type Config struct {
	HostConfig
	// Allocation is the base configuration of the allocation manager. The node label apis.LabelAPI
	// overrides Allocation.API, and Allocation.Sharing applies only to nodes that match SharingNodes.
	Allocation   allocation.Config
	SharingNodes labels.Selector
	// ServeNvidiaGPU also advertises and allocates the resource nvidia.com/gpu.
	ServeNvidiaGPU bool
	// UseTopology uses the GPU-to-GPU links for GPU selection, and publishes them on the Node.
	UseTopology bool
	// NICPatterns selects, by name or glob pattern, the RDMA NICs that can be injected into containers.
	NICPatterns []string
	// MonitoringNamespaces lists the namespaces in which NVIDIA_VISIBLE_DEVICES is not overridden.
	MonitoringNamespaces []string
}

func (c HostConfig) openSource() (inventory.Source, error) {
	if c.Machine != "" {
		return inventory.NewSimulatedSource(c.Machine, c.NodeName, stateDirectory)
	}
	return inventory.OpenNVIDIASource(c.DriverPaths)
}

func (c HostConfig) newRuntimeClient() (*cri.Client, error) {
	return cri.New(filepath.Join(c.HostRoot, c.RuntimeSocket))
}

func (c HostConfig) newChecker(runtimeClient *cri.Client) preflight.Checker {
	return preflight.Checker{
		HostRoot:  c.HostRoot,
		Runtime:   runtimeClient,
		NRISocket: filepath.Join(c.HostRoot, c.NRISocket),
		Kubelet:   kubelet.RootDirectory(c.KubeletDirectory),
	}
}
