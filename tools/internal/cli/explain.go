package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/inspect"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func newExplainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain POD",
		Short: "Show which GPUs are allocated to a pod and why, or why it cannot be scheduled to each node",
		Args:  cobra.ExactArgs(1),
	}
	clusterFlags := AddClusterFlags(command)
	outputFormat := AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		client, err := clusterFlags.NewClient()
		if err != nil {
			return err
		}
		defaultNamespace, err := clusterFlags.resolveNamespace()
		if err != nil {
			return err
		}
		namespace := parsePodNamespace(args[0], defaultNamespace)
		explanation, err := inspect.ExplainPod(command.Context(), client.CoreV1(), namespace, parseObjectName(args[0]))
		if err != nil {
			return err
		}
		if *outputFormat == OutputJSON {
			return PrintJSON(command.OutOrStdout(), explanation)
		}
		printExplanation(command.OutOrStdout(), explanation)
		return nil
	}
	return command
}

// parsePodNamespace returns the namespace in a reference of the form namespace/name, which the status command prints.
// It returns defaultNamespace for a plain name and for pod/name, which kubectl prints.
func parsePodNamespace(reference, defaultNamespace string) string {
	prefix, _, hasPrefix := strings.Cut(strings.TrimSpace(reference), "/")
	if !hasPrefix || slices.Contains([]string{"pod", "pods", "po"}, prefix) {
		return defaultNamespace
	}
	return prefix
}

func printExplanation(writer io.Writer, explanation inspect.Explanation) {
	fmt.Fprintf(writer, "%s: %s on %s\n", explanation.Pod, explanation.Phase, cmp.Or(explanation.Node, "no node"))
	for _, assignment := range explanation.Assignments {
		fmt.Fprintf(writer, "  allocated: container %s, GPUs %s (%s)\n",
			assignment.Container, topology.NewGPUSet(assignment.GPUs...), assignment.Links)
	}
	for _, message := range explanation.EventMessages {
		fmt.Fprintf(writer, "  event:     %s\n", message)
	}
	if explanation.Reason != "" {
		fmt.Fprintf(writer, "  no GPUs:   %s\n", explanation.Reason)
	}
	for _, result := range explanation.Nodes {
		reasons := cmp.Or(strings.Join(result.Reasons, "; "), "passes the label, taint and resource filters")
		fmt.Fprintf(writer, "  node %s %s\n", result.Node, reasons)
	}
}
