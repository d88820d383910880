package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/render"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func newPlaceCommand(displayName string, discoverMachine func() (*topology.Machine, error)) *cobra.Command {
	const summary = "Show which GPUs, NICs and CPUs would be allocated to a container, and why"
	command := &cobra.Command{
		Use:   "place --gpus N",
		Short: summary,
		Long: summary + ". Nothing is reserved.\n" +
			"Exits with 1 if the request does not fit, and with 2 for invalid input.",
		Example: fmt.Sprintf(`  %[1]s place --machine dgx1-v100 --gpus 2 --busy 0,3
  %[1]s place --machine dgx-a100 --gpus 4 --mode numa-strict --cpus 32 --nic near`, displayName),
		Args: cobra.NoArgs,
	}
	machineSource := addMachineFlag(command, discoverMachine)
	outputFormat := AddOutputFlag(command)
	flags := addPlaceFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := flags.parseRequest()
		if err != nil {
			return err
		}
		machine, err := machineSource.loadMachine()
		if err != nil {
			return err
		}
		allocatedGPUs, err := parseGPUList(strings.Join(flags.allocatedGPUs, ","), machine)
		if err != nil {
			return fmt.Errorf("--busy: %w", err)
		}
		result, err := computePlacement(machine, request, machine.HealthyGPUs()&^allocatedGPUs)
		if err != nil {
			return err
		}
		result.Simulated = machineSource.isSet()

		stdout := command.OutOrStdout()
		if *outputFormat == OutputJSON {
			return PrintJSON(stdout, result)
		}
		tree := render.FormatTree(machine, render.Options{
			IsSimulated:   result.Simulated,
			UseColor:      isColorEnabled(stdout),
			SelectedGPUs:  topology.NewGPUSet(result.GPUs...),
			SelectedNICs:  result.NICs,
			AllocatedGPUs: allocatedGPUs,
		})
		_, err = io.WriteString(stdout, tree+"\n"+formatPlacement(result))
		return err
	}
	return command
}

func formatPlacement(result placement) string {
	var text strings.Builder
	fmt.Fprintf(&text, "GPUs  %s\n", topology.NewGPUSet(result.GPUs...))
	if len(result.NICs) > 0 {
		fmt.Fprintf(&text, "NICs  %s\n", strings.Join(result.NICs, ","))
	}
	fmt.Fprintf(&text, "CPUs  %s (%s)\n", cmp.Or(result.CPUs.String(), "not pinned"), result.CPUReason)
	fmt.Fprintf(&text, "Why   %s\n", strings.ReplaceAll(result.Reason, "; ", ";\n      "))
	return text.String()
}
