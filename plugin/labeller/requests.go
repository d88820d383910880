package labeller

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// requestTotals is the sum of the resource requests of a node's pods.
type requestTotals struct {
	// current is what the scheduler counts against the node now.
	current resourceValues
	// projected is what the scheduler will count after it has observed the termination of the pods
	// whose containers have exited, and has bound the nominated pods that have a reservation.
	projected resourceValues
	// preemptorRequest is the request of a nominated strict pod that does not fit yet, or nil.
	preemptorRequest *gpualloc.Request
}

// resourceValues maps extended resources to quantities.
type resourceValues map[v1.ResourceName]int64

func (v resourceValues) addRequests(pod *podinfo.Pod) {
	for name, request := range pod.ResourceRequests {
		v[name] += request
	}
}

func sumPodRequests(snapshot allocation.Snapshot) requestTotals {
	totals := requestTotals{current: resourceValues{}, projected: resourceValues{}}
	for _, pod := range snapshot.BoundPods {
		// A pod without GPU containers is not in snapshot.Pods, but can request a topology resource directly.
		if len(pod.Containers) == 0 {
			totals.current.addRequests(pod)
			totals.projected.addRequests(pod)
		}
	}
	for _, status := range snapshot.Pods {
		pod := status.Pod
		isNominated := !pod.Bound
		isPreempting := isNominated && pod.Unschedulable && hasLowerPriorityPod(snapshot.BoundPods, pod.Priority)
		// A nominated pod that is not preempting is waiting for volume binding. The scheduler already counts its
		// requests and will bind it even if it no longer fits, so the quantities must let kubelet admit it.
		isCounted := status.CountedByScheduler || (isNominated && !isPreempting)
		if isCounted {
			totals.current.addRequests(pod)
		}
		if (isCounted && !status.Released) || (isNominated && status.Allocations != nil) {
			totals.projected.addRequests(pod)
		}
		if isPreempting && status.AllocationError != nil && pod.ValidationError == nil && pod.GPURequest.IsStrict() {
			totals.preemptorRequest = &pod.GPURequest
		}
	}
	return totals
}

func hasLowerPriorityPod(pods []*podinfo.Pod, priority int32) bool {
	return slices.ContainsFunc(pods, func(pod *podinfo.Pod) bool { return pod.Priority < priority })
}
