package inspect

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// CleanupResult is the result of CleanNodes. At most one of its fields is not empty.
type CleanupResult struct {
	// CleanedNodes has the names of the nodes that were patched.
	CleanedNodes []string
	// BlockingPods has the namespace/name of each pod that prevented the cleanup.
	BlockingPods []string
}

// CleanNodes removes the labels, annotations and extended resources that agents published from all nodes.
// It patches no node if an agent is still running or a pod depends on those labels or resources.
// If a patch fails, the result has the nodes that were cleaned before the error.
func CleanNodes(ctx context.Context, client corev1.CoreV1Interface) (CleanupResult, error) {
	nodes, err := listNodeObjects(ctx, client)
	if err != nil {
		return CleanupResult{}, err
	}
	podsByNode, err := listActivePodsByNode(ctx, client)
	if err != nil {
		return CleanupResult{}, err
	}
	nodes = slices.DeleteFunc(nodes, func(node *v1.Node) bool {
		return node.Annotations[apis.AnnotationNodeState] == ""
	})

	var result CleanupResult
	for _, node := range nodes {
		result.BlockingPods = append(result.BlockingPods, listBlockingPods(node, podsByNode[node.Name])...)
	}
	if len(result.BlockingPods) > 0 {
		return result, nil
	}
	for _, node := range nodes {
		if err := nodepatch.CleanNode(ctx, client.Nodes(), node); err != nil {
			return result, fmt.Errorf("clean node %q: %w", node.Name, err)
		}
		result.CleanedNodes = append(result.CleanedNodes, node.Name)
	}
	return result, nil
}

// listBlockingPods returns the agent pods in nodePods, then the pods that depend on what the agent published on node.
func listBlockingPods(node *v1.Node, nodePods []*v1.Pod) []string {
	var blockingPods []string
	var podInfos []*podinfo.Pod
	for _, pod := range nodePods {
		podInfos = append(podInfos, podinfo.FromPod(pod, true))
		if pod.Labels["app.kubernetes.io/name"] == apis.PluginName {
			blockingPods = append(blockingPods, pod.Namespace+"/"+pod.Name+" (an agent)")
		}
	}
	for _, dependentPod := range nodepatch.FindDependentPods(node, podInfos) {
		blockingPods = append(blockingPods, dependentPod.Key())
	}
	return blockingPods
}
