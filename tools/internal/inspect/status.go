// Package inspect implements the status, explain and cleanup commands on top of the Kubernetes API.
package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// NodeStatus is the state that a node's agent last published in the node's labels and state annotation.
type NodeStatus struct {
	Name      string `json:"name"`
	Product   string `json:"product"`
	Simulated bool   `json:"simulated"`
	apis.NodeState
}

// DescribeCooldown returns which pods cannot be scheduled to the node before CooldownUntil.
func (s NodeStatus) DescribeCooldown() string {
	return "accepts no pods with a strict mode, and no GPU pods if sharing is enabled, until " +
		s.CooldownUntil.Format(time.RFC3339) + " (cooldown after an API server outage)"
}

// ListNodeStatuses returns the status of the nodes in nodeNames, or of all nodes with an agent if nodeNames is empty.
// If namespace is not empty, Assignments and PendingPods contain only the pods of that namespace.
func ListNodeStatuses(
	ctx context.Context, client corev1.CoreV1Interface, nodeNames []string, namespace string,
) ([]NodeStatus, error) {
	nodes, err := listNodeObjects(ctx, client)
	if err != nil {
		return nil, err
	}
	statuses := []NodeStatus{}
	for _, node := range nodes {
		status := readNodeStatus(node)
		hasAgent := status.Version > 0 || status.UnavailableReason != ""
		isSelected := len(nodeNames) == 0 || slices.Contains(nodeNames, node.Name)
		if hasAgent && isSelected {
			statuses = append(statuses, filterByNamespace(status, namespace))
		}
	}
	for _, name := range nodeNames {
		if !slices.ContainsFunc(statuses, func(status NodeStatus) bool { return status.Name == name }) {
			return nil, fmt.Errorf("there is no node %q with a gpu-affinity agent", name)
		}
	}
	return statuses, nil
}

// readNodeStatus reports a state annotation that cannot be decoded as the node's UnavailableReason,
// so that one malformed node does not fail a command for the whole cluster.
func readNodeStatus(node *v1.Node) NodeStatus {
	state, err := apis.ReadNodeState(node)
	if err != nil {
		state.UnavailableReason = err.Error()
	}
	return NodeStatus{
		Name:      node.Name,
		Product:   node.Labels[apis.LabelGPUProduct],
		Simulated: node.Labels[apis.LabelSimulated] == "true",
		NodeState: state,
	}
}

// filterByNamespace removes the pods of other namespaces from status. An empty namespace removes none.
func filterByNamespace(status NodeStatus, namespace string) NodeStatus {
	if namespace == "" {
		return status
	}
	status.Assignments = slices.DeleteFunc(status.Assignments, func(assignment apis.ContainerAssignment) bool {
		return !strings.HasPrefix(assignment.Pod, namespace+"/")
	})
	status.PendingPods = slices.DeleteFunc(status.PendingPods, func(pendingPod apis.PendingPod) bool {
		return !strings.HasPrefix(pendingPod.Pod, namespace+"/")
	})
	return status
}
