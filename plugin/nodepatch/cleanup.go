package nodepatch

import (
	"context"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// FindDependentPods returns the pods that kubelet would reject after CleanNode:
// those that request GPUs, and those whose node affinity requires a label that the agent manages.
func FindDependentPods(node *v1.Node, pods []*podinfo.Pod) []*podinfo.Pod {
	cleanedNode := node.DeepCopy()
	for key := range buildCleanupPatch(node).Metadata.Labels {
		delete(cleanedNode.Labels, key)
	}
	var dependentPods []*podinfo.Pod
	for _, pod := range pods {
		if pod.Terminated {
			continue
		}
		hasGPURequest := pod.ResourceRequests[apis.ResourceVGPUNumber] > 0
		if hasGPURequest || (hasMatchingAffinity(pod, node) && !hasMatchingAffinity(pod, cleanedNode)) {
			dependentPods = append(dependentPods, pod)
		}
	}
	return dependentPods
}

// CleanNode removes the agent's labels, annotations and extended resources from node.
func CleanNode(ctx context.Context, nodes corev1.NodeInterface, node *v1.Node) error {
	_, err := buildCleanupPatch(node).Apply(ctx, nodes, node.Name)
	return err
}

func buildCleanupPatch(node *v1.Node) *Patch {
	patch, _ := Compute(node, DesiredNodeState{Labels: map[string]string{}}) // an empty NodeState always marshals
	patch.Metadata.Annotations[apis.AnnotationNodeState] = nil
	return patch
}
