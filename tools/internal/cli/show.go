package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/render"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func newShowCommand(displayName string, discoverMachine func() (*topology.Machine, error)) *cobra.Command {
	saveExample := "show -o json > node.json"
	if discoverMachine == nil {
		saveExample = "show --machine dgx-a100 -o json > node.json"
	}
	command := &cobra.Command{
		Use:   "show",
		Short: "Print a machine's NUMA nodes, PCIe switches, GPUs, NICs and NVLinks as a tree",
		Example: fmt.Sprintf(`  %[1]s show --machine dgx1-v100
  nvidia-smi topo -m | %[1]s show --machine -
  %[1]s %[2]s`, displayName, saveExample),
		Args: cobra.NoArgs,
	}
	machineSource := addMachineFlag(command, discoverMachine)
	outputFormat := AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		machine, err := machineSource.loadMachine()
		if err != nil {
			return err
		}
		stdout := command.OutOrStdout()
		if *outputFormat == OutputJSON {
			return PrintJSON(stdout, machine)
		}
		options := render.Options{IsSimulated: machineSource.isSet(), UseColor: isColorEnabled(stdout)}
		_, err = io.WriteString(stdout, render.FormatTree(machine, options))
		return err
	}
	return command
}
