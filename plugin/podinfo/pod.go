// Package podinfo extracts the fields of a Pod that GPU allocation depends on.
//
// A container's GPU count comes only from its limits and ResourceClaims, which the
// scheduler and resource quotas account for. Annotations only affect which GPUs are selected.
package podinfo

import (
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Pod is the subset of a v1.Pod that the agent stores. It must not be modified after FromPod returns.
type Pod struct {
	// ObjectMeta has only Namespace, Name, UID, ResourceVersion and CreationTimestamp.
	metav1.ObjectMeta
	// Bound is true if spec.nodeName is set, and false for a pod that the scheduler has only nominated.
	Bound bool
	// Deleting is true if metadata.deletionTimestamp is set.
	Deleting bool
	// Terminated is true in the phases Succeeded and Failed, in which the scheduler does not count the pod.
	Terminated bool
	// Unschedulable is true if the PodScheduled condition has the reason Unschedulable.
	Unschedulable bool
	// Priority determines which pods the scheduler may preempt for this pod.
	Priority int32
	// Affinity is the required node affinity, which kubelet checks again when it restarts.
	Affinity nodeaffinity.RequiredNodeAffinity
	// ResourceRequests has the pod's effective request for each resource in apis.ListResourceNames.
	ResourceRequests map[v1.ResourceName]int64

	// Containers lists the containers that request GPUs, in start order. It is empty for a static pod.
	// If it is empty, all of the following fields have their zero values.
	Containers []Container
	// GPURequest has the constraints from the pod's annotations. Its GPUCount is unset; see Container.GPUCount.
	GPURequest gpualloc.Request
	Filter     gpualloc.Filter
	Isolation  apis.Isolation
	// RequiresPlugin is the result of the function RequiresPlugin for the pod's annotations.
	RequiresPlugin bool
	// ValidationError joins the errors in the pod's GPU limits and annotations.
	ValidationError error
	// Guaranteed is true for the Guaranteed QoS class.
	Guaranteed bool
	// AppContainerNames lists the names in spec.containers, including those that request no GPU.
	AppContainerNames []string
	// RestartPolicy is spec.restartPolicy, or Always if a container overrides it and may therefore restart.
	RestartPolicy v1.RestartPolicy
	// Replaceable is true if deleting the pod loses no work: none of its containers has
	// been created, and its controller replaces it without counting a failure.
	Replaceable bool
}

// FromPod converts pod. serveNvidiaGPU is true if the agent allocates apis.ResourceGPU on this node.
func FromPod(pod *v1.Pod, serveNvidiaGPU bool) *Pod {
	containers, limitsErr := parseContainers(pod, serveNvidiaGPU)
	// A static pod's containers have another pod UID than its mirror pod, so they could never use a reservation.
	if metav1.HasAnnotation(pod.ObjectMeta, v1.MirrorPodAnnotationKey) {
		containers = nil
	}
	info := &Pod{
		Namespace:         pod.Namespace,
		Name:              pod.Name,
		UID:               pod.UID,
		ResourceVersion:   pod.ResourceVersion,
		CreationTimestamp: pod.CreationTimestamp,
		Bound:             pod.Spec.NodeName != "",
		Deleting:          pod.DeletionTimestamp != nil,
		Terminated:        pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed,
		Unschedulable:     isUnschedulable(pod),
		Priority:          scheduling.PodPriority(pod),
		Affinity:          nodeaffinity.GetRequiredNodeAffinity(pod),
		ResourceRequests:  getResourceRequests(pod),
		Containers:        containers,
	}
	if len(containers) == 0 {
		return info
	}
	annotationsErr := info.parseAnnotations(pod.Annotations)
	info.ValidationError = errors.Join(limitsErr, annotationsErr)
	info.RequiresPlugin = RequiresPlugin(pod.Annotations)
	info.Guaranteed = pod.Status.QOSClass == v1.PodQOSGuaranteed
	info.RestartPolicy = getEffectiveRestartPolicy(pod)
	info.Replaceable = isReplaceable(pod)
	for _, container := range pod.Spec.Containers {
		info.AppContainerNames = append(info.AppContainerNames, container.Name)
	}
	return info
}

func isUnschedulable(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition v1.PodCondition) bool {
		return condition.Type == v1.PodScheduled && condition.Reason == v1.PodReasonUnschedulable
	})
}

func getResourceRequests(pod *v1.Pod) map[v1.ResourceName]int64 {
	requests := map[v1.ResourceName]int64{}
	for name, quantity := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		if slices.Contains(apis.ListResourceNames(), name) {
			requests[name] = quantity.Value()
		}
	}
	return requests
}

func getEffectiveRestartPolicy(pod *v1.Pod) v1.RestartPolicy {
	// On an init container, restartPolicy alone is not an override: it declares a sidecar.
	for _, container := range pod.Spec.InitContainers {
		if len(container.RestartPolicyRules) > 0 {
			return v1.RestartPolicyAlways
		}
	}
	for _, container := range pod.Spec.Containers {
		if len(container.RestartPolicyRules) > 0 || container.RestartPolicy != nil {
			return v1.RestartPolicyAlways
		}
	}
	return pod.Spec.RestartPolicy
}

func isReplaceable(pod *v1.Pod) bool {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.ContainerID != "" || status.RestartCount > 0 || status.LastTerminationState.Terminated != nil {
			return false
		}
	}
	controller := metav1.GetControllerOfNoCopy(pod)
	if controller == nil {
		return false
	}
	switch controller.APIVersion + "/" + controller.Kind {
	case "apps/v1/ReplicaSet", "apps/v1/StatefulSet", "v1/ReplicationController":
		return true
	}
	return false
}

// ViolatesNodeIsolation reports whether two GPU pods must not run on the same node:
// they are in different namespaces, and at least one requests node isolation.
func (p *Pod) ViolatesNodeIsolation(other *Pod) bool {
	return p.Namespace != other.Namespace &&
		(p.Isolation == apis.IsolationNode || other.Isolation == apis.IsolationNode)
}

// Key returns namespace/name.
func (p *Pod) Key() string { return p.Namespace + "/" + p.Name }

// Reference returns the involvedObject for an Event about the pod.
func (p *Pod) Reference() *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}
