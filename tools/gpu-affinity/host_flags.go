package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/plugin/agent"
)

// addHostFlags binds the flags that agent and doctor share to config. Each flag defaults to an environment variable,
// so that doctor, when it runs in the agent's container, checks the paths and sockets that the agent uses.
func addHostFlags(command *cobra.Command, config *agent.HostConfig) {
	addFlag := func(target *string, name, defaultValue, usage string) {
		variableName := "GPU_AFFINITY_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		command.Flags().StringVar(target, name, defaultValue, usage+" [$"+variableName+"]")
		if value := os.Getenv(variableName); value != "" {
			*target = value
		}
	}
	addFlag(&config.NodeName, "node", "", "name of this node")
	addFlag(&config.HostRoot, "host-root", "/", "mount point of the host's root file system")
	addFlag(&config.DriverRoot, "driver-root", "/", "root directory of the NVIDIA driver on the host")
	addFlag(&config.HookPath, "hook-path", "/usr/bin/nvidia-cdi-hook", "path of nvidia-cdi-hook on the host")
	addFlag(&config.RuntimeSocket, "containerd-socket", "/run/containerd/containerd.sock",
		"path of the containerd socket on the host")
	addFlag(&config.NRISocket, "nri-socket", "/run/nri/nri.sock", "path of the NRI socket on the host")
	addFlag(&config.KubeletDirectory, "kubelet-dir", "/var/lib/kubelet", "kubelet's root directory")
	addFlag(&config.ListenAddress, "listen", ":9402", "the agent's listen address for /metrics, /healthz and /readyz")
	addFlag(&config.Machine, "machine", "",
		"simulate these GPUs: a built-in machine, or a file or text as for 'show'")
}
