package inspect

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// Explanation describes a pod's GPU allocation, or why the pod has none.
type Explanation struct {
	// Pod is the pod's namespace/name.
	Pod   string      `json:"pod"`
	Phase v1.PodPhase `json:"phase"`
	Node  string      `json:"node,omitempty"`
	// Assignments is empty after the pod has terminated.
	Assignments []apis.ContainerAssignment `json:"holds,omitempty"`
	// EventMessages has the agent's Events for the pod, oldest first. By default, Events expire after one hour.
	EventMessages []string `json:"decisions,omitempty"`
	// Reason is why the pod has no GPUs.
	Reason string `json:"why,omitempty"`
	// Nodes has one result for each node if the pod is not scheduled.
	Nodes []NodeFilterResult `json:"nodes,omitempty"`
}

// NodeFilterResult lists why a pod cannot be scheduled to a node. Reasons is empty if no reason is known.
type NodeFilterResult struct {
	Node    string   `json:"node"`
	Reasons []string `json:"reasons"`
}

// ExplainPod returns the Explanation of a pod. Users with namespaced roles often cannot read nodes or list all pods,
// so a Forbidden error is ignored if the partial Explanation already has a Reason or an Event.
func ExplainPod(ctx context.Context, client corev1.CoreV1Interface, namespace, name string) (Explanation, error) {
	pod, err := client.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Explanation{}, err
	}
	explanation := Explanation{Pod: namespace + "/" + name, Phase: pod.Status.Phase, Node: pod.Spec.NodeName}
	switch {
	case metav1.HasAnnotation(pod.ObjectMeta, v1.MirrorPodAnnotationKey):
		explanation.Reason = "the pod is a static pod, and static pods receive no GPUs"
	case len(podinfo.FromPod(pod, true).Containers) == 0 && len(pod.Spec.ResourceClaims) == 0:
		explanation.Reason = "the pod requests no GPU: add the resource limit " + string(apis.ResourceVGPUNumber)
	case pod.Spec.NodeName == "":
		err = explanation.addSchedulingDetails(ctx, client, pod)
	default:
		err = explanation.addAllocationDetails(ctx, client, pod)
	}
	if apierrors.IsForbidden(err) && (explanation.Reason != "" || len(explanation.EventMessages) > 0) {
		return explanation, nil
	}
	return explanation, err
}

// addAllocationDetails sets EventMessages, Assignments and Reason for a pod that is bound to a node.
func (e *Explanation) addAllocationDetails(ctx context.Context, client corev1.CoreV1Interface, pod *v1.Pod) error {
	eventMessages, err := listAgentEventMessages(ctx, client, pod)
	if err != nil {
		return err
	}
	e.EventMessages = eventMessages

	node, err := client.Nodes().Get(ctx, e.Node, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get node %q: %w", e.Node, err)
	}
	status := readNodeStatus(node)
	e.Assignments = slices.DeleteFunc(status.Assignments, func(assignment apis.ContainerAssignment) bool {
		return assignment.Pod != e.Pod
	})
	pendingIndex := slices.IndexFunc(status.PendingPods, func(pendingPod apis.PendingPod) bool {
		return pendingPod.Pod == e.Pod
	})
	if pendingIndex >= 0 {
		e.Reason = status.PendingPods[pendingIndex].Reason
	} else if e.Phase == v1.PodPending {
		e.Reason = status.UnavailableReason
	}
	return nil
}

// addSchedulingDetails sets Reason and Nodes for a pod that is not bound to a node.
func (e *Explanation) addSchedulingDetails(ctx context.Context, client corev1.CoreV1Interface, pod *v1.Pod) error {
	e.Reason = "the scheduler " + pod.Spec.SchedulerName + " has not processed the pod yet"
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Message != "" {
			e.Reason = condition.Message
		}
	}
	nodes, err := listNodeObjects(ctx, client)
	if err != nil {
		return err
	}
	podsByNode, err := listActivePodsByNode(ctx, client)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		reasons := listFilterFailures(pod, node, podsByNode[node.Name])
		e.Nodes = append(e.Nodes, NodeFilterResult{Node: node.Name, Reasons: reasons})
	}
	return nil
}

// listAgentEventMessages returns the messages of the Events that an agent recorded for pod, oldest first.
func listAgentEventMessages(ctx context.Context, client corev1.CoreV1Interface, pod *v1.Pod) ([]string, error) {
	selector := "involvedObject.uid=" + string(pod.UID) + ",source=" + apis.PluginName
	events, err := client.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("list events of pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	slices.SortStableFunc(events.Items, func(left, right v1.Event) int {
		return left.LastTimestamp.Compare(right.LastTimestamp.Time)
	})
	var messages []string
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages, nil
}
