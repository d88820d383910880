package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/tools/internal/cli"
	"github.com/gpu-affinity/gpu-affinity/tools/internal/probe"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

func newProbeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "probe",
		Short: "Inside a container, show the GPUs, NICs and CPUs that it can access",
		Args:  cobra.NoArgs,
	}
	outputFormat := cli.AddOutputFlag(command)
	expectationNames := command.Flags().StringSlice("expect", nil,
		"exit with 1 unless the GPUs have these properties: "+strings.Join(probe.ListExpectationNames(), ", "))
	waitForSignal := command.Flags().Bool("hold", false, "after printing the report, wait for SIGTERM")
	command.RunE = func(command *cobra.Command, _ []string) error {
		expectations, err := parseExpectations(*expectationNames)
		if err != nil {
			return err
		}
		report, err := probe.CollectReport("/dev", readContainerMachine)
		if err != nil {
			return err
		}
		if err := printProbeReport(command.OutOrStdout(), *outputFormat, report); err != nil {
			return err
		}
		if err := checkExpectations(report, expectations); err != nil {
			return &cli.CheckFailedError{Err: err}
		}
		if *waitForSignal {
			<-command.Context().Done()
		}
		return nil
	}
	return command
}

func parseExpectations(names []string) ([]probe.Expectation, error) {
	var expectations []probe.Expectation
	for _, name := range names {
		expectation, err := probe.ParseExpectation(name)
		if err != nil {
			return nil, fmt.Errorf("--expect: %w", err)
		}
		expectations = append(expectations, expectation)
	}
	return expectations, nil
}

// checkExpectations returns an error that lists every expectation that report does not satisfy, or nil.
func checkExpectations(report probe.Report, expectations []probe.Expectation) error {
	var errs []error
	for _, expectation := range expectations {
		if err := report.CheckExpectation(expectation); err != nil {
			errs = append(errs, fmt.Errorf("expected %s, but %w", expectation, err))
		}
	}
	return errors.Join(errs...)
}

// readContainerMachine loads the machine file that the CDI spec of simulated GPUs mounts into the container.
// If that file does not exist, it discovers the machine through NVML.
func readContainerMachine() (*topology.Machine, error) {
	if _, err := os.Stat(cdi.SimulatedMachinePath); err == nil {
		return loader.Load(cdi.SimulatedMachinePath, nil)
	}
	return discoverMachine()
}

func printProbeReport(writer io.Writer, format cli.OutputFormat, report probe.Report) error {
	if format == cli.OutputJSON {
		return cli.PrintJSON(writer, report)
	}
	var gpuMinors []string
	for _, minor := range report.GPUs {
		gpuMinors = append(gpuMinors, strconv.Itoa(minor))
	}
	gpus := formatList(gpuMinors)
	if report.Simulated {
		gpus += " (simulated)"
	}
	_, err := fmt.Fprintf(writer, "GPUs   %s\nUUIDs  %s\nNICs   %s\nCPUs   %s\n",
		gpus, formatList(report.UUIDs), formatList(report.NICs), report.CPUs)
	return err
}

func formatList(items []string) string { return cmp.Or(strings.Join(items, ","), "none") }
