// Command gpu-affinity is the binary for Linux nodes. It has the node agent, the commands that access a node's
// hardware, and the portable commands of package cli. It requires cgo for NVML.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/cli"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

// version is set with the linker flag -X main.version.
var version string

func main() {
	os.Exit(cli.Run(newRootCommand(os.Args[0])))
}

// newRootCommand returns the root command with all subcommands. executablePath affects only the program name in help:
// kubectl runs this binary through a symbolic link named kubectl-gpu_affinity.
func newRootCommand(executablePath string) *cobra.Command {
	root := cli.NewRootCommand(cli.Options{
		Version:         version,
		IsKubectlPlugin: strings.HasPrefix(filepath.Base(executablePath), "kubectl-"),
		DiscoverMachine: discoverMachine,
	})
	root.AddCommand(newAgentCommand(), newDoctorCommand(), newProbeCommand(), newLimitMemoryCommand())
	return root
}

// discoverMachine reads the local machine's topology from NVML and sysfs.
func discoverMachine() (*topology.Machine, error) {
	driver, err := discovery.OpenInstalled("/")
	if err != nil {
		return nil, err
	}
	defer driver.Close()
	return driver.ReadMachine()
}
