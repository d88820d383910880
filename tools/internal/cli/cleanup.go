package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/inspect"
)

func newCleanupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the agent's labels and extended resources from all nodes after an uninstall",
		Args:  cobra.NoArgs,
	}
	clusterFlags := AddClusterFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		client, err := clusterFlags.NewClient()
		if err != nil {
			return err
		}
		result, err := inspect.CleanNodes(command.Context(), client.CoreV1())
		if len(result.BlockingPods) > 0 {
			return &CheckFailedError{Err: fmt.Errorf(
				"no node was changed, because these pods depend on the labels and resources; delete them first:\n  %s",
				strings.Join(result.BlockingPods, "\n  "))}
		}
		if err == nil || len(result.CleanedNodes) > 0 {
			fmt.Fprintf(command.OutOrStdout(), "Nodes cleaned: %d\n", len(result.CleanedNodes))
		}
		return err
	}
	return command
}
