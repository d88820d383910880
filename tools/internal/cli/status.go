package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/inspect"
)

// statusOutput is the schema of the status command's JSON output.
type statusOutput struct {
	Nodes []inspect.NodeStatus `json:"nodes"`
}

func newStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show each node's GPUs, the containers that they are allocated to, and the largest free groups",
	}
	clusterFlags := AddClusterFlags(command)
	outputFormat := AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		client, err := clusterFlags.NewClient()
		if err != nil {
			return err
		}
		var nodeNames []string
		for _, reference := range args {
			nodeNames = append(nodeNames, parseObjectName(reference))
		}
		// Nodes are cluster-scoped, so the default namespace of the kubeconfig context must not filter the output.
		namespace := clusterFlags.getNamespaceFlag()
		statuses, err := inspect.ListNodeStatuses(command.Context(), client.CoreV1(), nodeNames, namespace)
		if err != nil {
			return err
		}

		stdout := command.OutOrStdout()
		if *outputFormat == OutputJSON {
			return PrintJSON(stdout, statusOutput{Nodes: statuses})
		}
		if len(statuses) == 0 {
			fmt.Fprintln(stdout, "No node has a gpu-affinity agent.")
		}
		for _, status := range statuses {
			if err := printNodeStatus(stdout, status, command.Flags().Changed("namespace")); err != nil {
				return err
			}
		}
		return nil
	}
	return command
}

// parseObjectName returns the name in a reference of the form name, kind/name or namespace/name.
func parseObjectName(reference string) string {
	if _, name, hasPrefix := strings.CutLast(reference, "/"); hasPrefix {
		return strings.TrimSpace(name)
	}
	return strings.TrimSpace(reference)
}

// printNodeStatus prints a summary of a node and one row for each GPU and pending pod. If isFilteredByNamespace is
// set, it omits healthy GPUs without an assignment, because they can be allocated to pods of other namespaces.
func printNodeStatus(writer io.Writer, status inspect.NodeStatus, isFilteredByNamespace bool) error {
	if len(status.GPUs) == 0 {
		_, err := fmt.Fprintf(writer, "%s: advertises no GPUs: %s\n", status.Name, status.UnavailableReason)
		return err
	}
	fmt.Fprintf(writer, "%s: %d x %s", status.Name, len(status.GPUs), cmp.Or(status.Product, "GPU"))
	if status.Simulated {
		fmt.Fprint(writer, " (simulated)")
	}
	fmt.Fprintf(writer, ", %d free; largest groups: NVLink %d, NUMA %d, RDMA %d\n",
		status.Free.GPUs, status.Free.NVLink, status.Free.NUMA, status.Free.RDMA)
	if status.UnavailableReason != "" {
		fmt.Fprintf(writer, "  advertises no GPUs: %s\n", status.UnavailableReason)
	}
	if !status.CooldownUntil.IsZero() {
		fmt.Fprintf(writer, "  %s\n", status.DescribeCooldown())
	}

	table := tabwriter.NewWriter(writer, 0, 0, 2, ' ', 0)
	for gpuIndex, gpu := range status.GPUs {
		usage := describeGPUUsage(status, gpuIndex)
		if usage != "" || !isFilteredByNamespace {
			fmt.Fprintf(table, "  GPU %d\t%s\t%s\n", gpuIndex, gpu.UUID, cmp.Or(usage, "free"))
		}
	}
	for _, pendingPod := range status.PendingPods {
		fmt.Fprintf(table, "  pending: %s: %s\n", pendingPod.Pod, pendingPod.Reason)
	}
	return table.Flush()
}

// describeGPUUsage returns a GPU's fault and the containers that it is allocated to, or "" if it has neither.
func describeGPUUsage(status inspect.NodeStatus, gpuIndex int) string {
	var parts []string
	if fault := status.GPUs[gpuIndex].Fault; fault != "" {
		parts = append(parts, "unhealthy: "+fault)
	}
	for _, assignment := range status.Assignments {
		if !slices.Contains(assignment.GPUs, gpuIndex) {
			continue
		}
		details := assignment.Container
		if assignment.MemoryMiB > 0 {
			details += fmt.Sprintf(", %d MiB", assignment.MemoryMiB)
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", assignment.Pod, details))
	}
	return strings.Join(parts, ", ")
}
