package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/plugin/agent"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
	"github.com/gpu-affinity/gpu-affinity/tools/internal/cli"
)

// doctorOutput is the schema of the doctor command's JSON output.
type doctorOutput struct {
	Checks []preflight.CheckResult `json:"checks"`
}

func newDoctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Run the preflight checks on this node, and print the fix for each failure",
		Args:  cobra.NoArgs,
	}
	var hostConfig agent.HostConfig
	addHostFlags(command, &hostConfig)
	outputFormat := cli.AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		results, err := hostConfig.RunChecks(command.Context())
		if err != nil {
			return err
		}
		if err := printCheckResults(command.OutOrStdout(), *outputFormat, results); err != nil {
			return err
		}
		if preflight.FindFirstFailure(results...) != nil {
			return &cli.CheckFailedError{Err: errors.New("at least one preflight check failed on this node")}
		}
		return nil
	}
	return command
}

func printCheckResults(writer io.Writer, format cli.OutputFormat, results []preflight.CheckResult) error {
	if format == cli.OutputJSON {
		return cli.PrintJSON(writer, doctorOutput{Checks: results})
	}
	const rowFormat = "%-5s %-17s %s\n"
	for _, result := range results {
		switch {
		case result.Remediation != "":
			fmt.Fprintf(writer, rowFormat, "FAIL", result.Name, result.Message)
			fmt.Fprintf(writer, rowFormat, "", "  fix:", result.Remediation)
		case result.Skipped:
			fmt.Fprintf(writer, rowFormat, "skip", result.Name, result.Message)
		default:
			fmt.Fprintf(writer, rowFormat, "ok", result.Name, result.Message)
		}
	}
	return nil
}
