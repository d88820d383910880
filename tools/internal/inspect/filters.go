package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// listFilterFailures evaluates the scheduler's node affinity, taint, node isolation and resource filters for pod on
// node, whose active pods are nodePods. Each failure is a phrase whose subject is the node, such as "has the taint x".
func listFilterFailures(pod *v1.Pod, node *v1.Node, nodePods []*v1.Pod) []string {
	status := readNodeStatus(node)
	podInfo := podinfo.FromPod(pod, true)
	nodeUsesDRA := status.API == apis.APIDRA.String()
	podUsesDRA := podInfo.GetPeakGPUCount() == 0
	switch {
	case status.UnavailableReason != "":
		return []string{"advertises no GPUs: " + status.UnavailableReason}
	case status.Version == 0:
		return []string{"has no gpu-affinity agent"}
	case nodeUsesDRA != podUsesDRA:
		return []string{"advertises its GPUs only through api: " + status.API}
	}

	failures := []string{} // Not nil, so that a node without failures has "reasons": [] in JSON.
	failures = append(failures, listNodeSelectorMismatches(pod, node)...)
	failures = append(failures, listNodeAffinityMismatches(pod, node)...)
	failures = append(failures, listUntoleratedTaints(pod, node)...)
	if hasIsolationConflict(podInfo, nodePods) {
		failures = append(failures, "has GPU pods of another namespace, and one of the pods requests isolation: node")
	}
	if !status.CooldownUntil.IsZero() {
		failures = append(failures, status.DescribeCooldown())
	}
	return append(failures, listInsufficientResources(pod, node, status.Free, nodePods)...)
}

func listNodeSelectorMismatches(pod *v1.Pod, node *v1.Node) []string {
	var mismatches []string
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		requiredValue := pod.Spec.NodeSelector[key]
		if value, found := node.Labels[key]; !found || value != requiredValue {
			mismatches = append(mismatches, describeLabelMismatch(node, key, requiredValue))
		}
	}
	return mismatches
}

// listNodeAffinityMismatches returns nil if node matches any term of the pod's required node affinity.
// Otherwise it describes the first mismatch of each term, without duplicates.
func listNodeAffinityMismatches(pod *v1.Pod, node *v1.Node) []string {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil {
		return nil
	}
	selector := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if selector == nil || matchesAnyTerm(node, selector.NodeSelectorTerms...) {
		return nil
	}
	var mismatches []string
	for _, term := range selector.NodeSelectorTerms {
		if mismatch := describeTermMismatch(node, term); !slices.Contains(mismatches, mismatch) {
			mismatches = append(mismatches, mismatch)
		}
	}
	return mismatches
}

// describeTermMismatch describes the first expression of term that node does not match.
// If node matches all of MatchExpressions, the mismatch is in MatchFields, which can select only the node name.
func describeTermMismatch(node *v1.Node, term v1.NodeSelectorTerm) string {
	for _, expression := range term.MatchExpressions {
		if !matchesAnyTerm(node, v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{expression}}) {
			requirement := string(expression.Operator) + " " + strings.Join(expression.Values, ",")
			return describeLabelMismatch(node, expression.Key, strings.TrimSpace(requirement))
		}
	}
	return "does not match the node name in the pod's node affinity"
}

// matchesAnyTerm reports whether node matches at least one of terms. An invalid term matches no node.
func matchesAnyTerm(node *v1.Node, terms ...v1.NodeSelectorTerm) bool {
	matches, _ := schedulinghelper.MatchNodeSelectorTerms(node, &v1.NodeSelector{NodeSelectorTerms: terms})
	return matches
}

func describeLabelMismatch(node *v1.Node, key, requirement string) string {
	if value, found := node.Labels[key]; found {
		return fmt.Sprintf("has %s=%s, and the pod needs %s", key, value, requirement)
	}
	return fmt.Sprintf("lacks the label %s, and the pod needs %s", key, requirement)
}

func listUntoleratedTaints(pod *v1.Pod, node *v1.Node) []string {
	var failures []string
	for _, taint := range node.Spec.Taints {
		if taint.Effect == v1.TaintEffectPreferNoSchedule {
			continue
		}
		if !schedulinghelper.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true) {
			failures = append(failures, "has the taint "+taint.ToString())
		}
	}
	return failures
}

// hasIsolationConflict reports whether node isolation forbids podInfo on a node with any GPU pod in nodePods.
func hasIsolationConflict(podInfo *podinfo.Pod, nodePods []*v1.Pod) bool {
	return slices.ContainsFunc(nodePods, func(nodePod *v1.Pod) bool {
		nodePodInfo := podinfo.FromPod(nodePod, true)
		return nodePodInfo.RequiresPlugin && podInfo.ViolatesNodeIsolation(nodePodInfo)
	})
}

// listInsufficientResources describes each resource request of pod that exceeds what remains on node.
// For a topology resource it reports the size of the largest free group, which is what limits the request.
func listInsufficientResources(pod *v1.Pod, node *v1.Node, freeGroups apis.FreeGroups, nodePods []*v1.Pod) []string {
	largestGroups := map[v1.ResourceName]string{
		apis.ResourceNUMAGPUs:   fmt.Sprintf("%d free GPUs on one NUMA node", freeGroups.NUMA),
		apis.ResourceNVLinkGPUs: fmt.Sprintf("%d free GPUs connected by NVLink", freeGroups.NVLink),
		apis.ResourceRDMAGPUs:   fmt.Sprintf("%d free GPUs with a local NIC", freeGroups.RDMA),
	}
	remainingResources := computeRemainingResources(node, nodePods)
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	var failures []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		requested := requests[name]
		remaining := remainingResources[name]
		if requested.Cmp(remaining) <= 0 {
			continue
		}
		available := fmt.Sprintf("%s of %s left", &remaining, name)
		if largestGroup, isTopologyResource := largestGroups[name]; isTopologyResource {
			available = "at most " + largestGroup
		}
		failures = append(failures, fmt.Sprintf("has %s, and the pod needs %s", available, &requested))
	}
	return failures
}

// computeRemainingResources returns the node's allocatable resources minus the requests of nodePods.
func computeRemainingResources(node *v1.Node, nodePods []*v1.Pod) v1.ResourceList {
	remaining := node.Status.Allocatable.DeepCopy()
	for _, pod := range nodePods {
		for name, requested := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			if quantity, isAdvertised := remaining[name]; isAdvertised {
				quantity.Sub(requested)
				remaining[name] = quantity
			}
		}
	}
	return remaining
}
