package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

var errDiscoveryUnsupported = errors.New(
	"this binary cannot discover local GPUs: pass --machine, or run gpu-affinity on the node")

// machineFlag is the --machine flag of show and place.
type machineFlag struct {
	command *cobra.Command
	source  string
	// discoverMachine is nil in a binary without NVML.
	discoverMachine func() (*topology.Machine, error)
}

func addMachineFlag(command *cobra.Command, discoverMachine func() (*topology.Machine, error)) *machineFlag {
	usage := "a built-in machine (" + strings.Join(presets.ListNames(), ", ") + "), " +
		"a file or text from 'show -o json' or 'nvidia-smi topo -m', or - for standard input"
	if discoverMachine == nil {
		usage += " (required)"
	} else {
		usage += " (default: this machine)"
	}
	flag := &machineFlag{command: command, discoverMachine: discoverMachine}
	command.Flags().StringVar(&flag.source, "machine", "", usage)
	return flag
}

// isSet reports whether the machine is loaded from --machine. Such a machine is reported as simulated,
// even if its JSON was saved from discovered hardware.
func (f *machineFlag) isSet() bool { return f.command.Flags().Changed("machine") }

// loadMachine returns the machine that --machine specifies, or the local machine if the flag is not set.
func (f *machineFlag) loadMachine() (*topology.Machine, error) {
	if f.isSet() {
		return loader.Load(f.source, f.command.InOrStdin())
	}
	if f.discoverMachine == nil {
		return nil, errDiscoveryUnsupported
	}
	machine, err := f.discoverMachine()
	if err != nil {
		return nil, fmt.Errorf("%w; to use the topology of another machine, pass --machine", err)
	}
	return machine, nil
}
