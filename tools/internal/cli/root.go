// Package cli has the root command and the portable subcommands: show, place, status, explain and cleanup.
// It must build without cgo for Linux, macOS and Windows, because kubectl-gpu_affinity runs on workstations.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	programName = "gpu-affinity"

	exitCodeSuccess     = 0
	exitCodeCheckFailed = 1
	exitCodeError       = 2
)

// CheckFailedError is the negative result of a valid command, such as a request that does not fit or a failed node
// check. The process exits with 1 for a CheckFailedError, and with 2 for any other error.
type CheckFailedError struct {
	Err error
}

func (e *CheckFailedError) Error() string { return e.Err.Error() }

func (e *CheckFailedError) Unwrap() error { return e.Err }

// Options has the settings that differ between the gpu-affinity and kubectl-gpu_affinity binaries.
type Options struct {
	// Version is the output of --version. If it is empty, the module version in the build information is used.
	Version string
	// IsKubectlPlugin makes help show the program as "kubectl gpu-affinity".
	IsKubectlPlugin bool
	// DiscoverMachine reads the local machine's topology. If it is nil, show and place require --machine.
	DiscoverMachine func() (*topology.Machine, error)
}

// NewRootCommand returns the root command with the portable subcommands.
func NewRootCommand(options Options) *cobra.Command {
	displayName := programName
	if options.IsKubectlPlugin {
		displayName = "kubectl " + programName
	}
	root := &cobra.Command{
		Use:           programName,
		Short:         "Allocate the best-connected GPUs, with their local NICs and CPUs, to Kubernetes pods",
		Version:       resolveVersion(options.Version, debug.ReadBuildInfo),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: displayName},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	declareBooleanClusterFlags(root)
	root.AddCommand(
		newShowCommand(displayName, options.DiscoverMachine),
		newPlaceCommand(displayName, options.DiscoverMachine),
		newStatusCommand(),
		newExplainCommand(),
		newCleanupCommand(),
	)
	return root
}

// Run executes root with a context that SIGINT and SIGTERM cancel, prints any error, and returns the exit code.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := root.ExecuteContext(ctx)
	if err == nil {
		return exitCodeSuccess
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %v\n", programName, err)
	return getExitCode(err)
}

func getExitCode(err error) int {
	if _, isCheckFailure := errors.AsType[*CheckFailedError](err); isCheckFailure {
		return exitCodeCheckFailed
	}
	return exitCodeError
}

// resolveVersion returns linkerVersion if it is set. `go install` sets no linker flags, but records the module version.
func resolveVersion(linkerVersion string, readBuildInfo func() (*debug.BuildInfo, bool)) string {
	if linkerVersion != "" {
		return linkerVersion
	}
	buildInfo, found := readBuildInfo()
	if !found || buildInfo.Main.Version == "" || buildInfo.Main.Version == "(devel)" {
		return "devel"
	}
	return buildInfo.Main.Version
}
