package nodepatch

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// IsManagedLabel reports whether the agent sets and removes the node label key.
func IsManagedLabel(key string) bool {
	return (strings.HasPrefix(key, apis.Prefix) && key != apis.LabelAPI) || apis.IsGFDLabel(key)
}

// computeLabelChanges sets the desired labels and removes the other managed labels.
// If GPU Feature Discovery (GFD) runs on the node, its existing labels are not changed.
func computeLabelChanges(node *v1.Node, desired map[string]string, boundPods []*podinfo.Pod) metadataChanges {
	_, isGFDRunning := node.Labels[apis.LabelGFDTimestamp]
	isOwnedByGFD := func(key string) bool {
		_, isPresent := node.Labels[key]
		return isGFDRunning && isPresent && apis.IsGFDLabel(key)
	}
	changes := metadataChanges{}
	for key, value := range desired {
		if !isOwnedByGFD(key) {
			changes.setIfChanged(node.Labels, key, value)
		}
	}
	for key := range node.Labels {
		if _, isDesired := desired[key]; !isDesired && IsManagedLabel(key) && !isOwnedByGFD(key) {
			changes[key] = nil
		}
	}
	dropAffinityViolations(changes, node, boundPods)
	return changes
}

// dropAffinityViolations deletes each entry of changes that would make node stop matching the required node
// affinity of one of boundPods. A restarted kubelet admits running pods again, and would kill that pod.
func dropAffinityViolations(changes metadataChanges, node *v1.Node, boundPods []*podinfo.Pod) {
	if len(changes) == 0 {
		return
	}
	matchingPods := slices.DeleteFunc(slices.Clone(boundPods), func(pod *podinfo.Pod) bool {
		return !hasMatchingAffinity(pod, node)
	})
	patchedNode := &v1.Node{Name: node.Name, Labels: map[string]string{}}
	maps.Copy(patchedNode.Labels, node.Labels)
	isViolated := func(pod *podinfo.Pod) bool { return !hasMatchingAffinity(pod, patchedNode) }
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		previousLabels := maps.Clone(patchedNode.Labels)
		if value := changes[key]; value != nil {
			patchedNode.Labels[key] = *value
		} else {
			delete(patchedNode.Labels, key)
		}
		if slices.ContainsFunc(matchingPods, isViolated) {
			patchedNode.Labels = previousLabels
			delete(changes, key)
		}
	}
}

// hasMatchingAffinity reports whether node matches the nodeSelector and the required node affinity of pod.
func hasMatchingAffinity(pod *podinfo.Pod, node *v1.Node) bool {
	isMatch, _ := pod.Affinity.Match(node) // as in kubelet, a malformed term does not match
	return isMatch
}
