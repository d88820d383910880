package main

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// kubelet simulates kubelet's pod admission. It also tracks GPU memory use
// independently of nodeAllocator, to detect an overcommitted GPU.
type kubelet struct {
	nodeAllocator
	// gpuAllocator is used only to decide whether a pending job would fit on the node.
	gpuAllocator *gpualloc.Allocator
	// node is updated by a separate informer, so it can lag behind the scheduler's cache as in a real kubelet.
	node atomic.Pointer[v1.Node]

	mu            sync.Mutex
	admittedPods  map[types.UID]*admittedPod
	usedMemoryMiB [topology.MaxGPUCount]int
}

type admittedPod struct {
	requests  v1.ResourceList
	job       job
	isStarted bool
}

// admitPod checks the pod's node affinity and requests. Like kubelet, it skips a resource that the Node lacks.
func (k *kubelet) admitPod(pod *v1.Pod, podJob job) error {
	node := k.node.Load()
	k.mu.Lock()
	defer k.mu.Unlock()
	if isMatch, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !isMatch {
		return fmt.Errorf("required node affinity of pod %s does not match node %s", pod.Name, node.Name)
	}
	requests := resource.PodRequests(pod, resource.PodResourcesOptions{})
	for name, request := range requests {
		totalMilli := request.MilliValue()
		for _, other := range k.admittedPods {
			totalMilli += other.requests.Name(name, "").MilliValue()
		}
		allocatable, isPresent := node.Status.Allocatable[name]
		if isPresent && totalMilli > allocatable.MilliValue() {
			return fmt.Errorf("pod %s raises the requests for %s to %d, but node %s has %s allocatable",
				pod.Name, name, totalMilli/1000, node.Name, &allocatable)
		}
	}
	k.admittedPods[pod.UID] = &admittedPod{requests: requests, job: podJob}
	return nil
}

func (k *kubelet) removePod(pod *v1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.admittedPods, pod.UID)
}

func (k *kubelet) getGPUMemoryMiB() int { return k.gpuAllocator.Machine().GPUs[0].MemoryMiB }

// getRequestedMemoryMiB returns the memory that podJob uses on each of its GPUs.
func (k *kubelet) getRequestedMemoryMiB(podJob job) int {
	return cmp.Or(podJob.memoryMiB, k.getGPUMemoryMiB())
}

// recordPodStart adds the pod's memory to each of gpus, and reports whether that overcommits one of them.
func (k *kubelet) recordPodStart(pod *v1.Pod, gpus topology.GPUSet) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	admitted := k.admittedPods[pod.UID]
	admitted.isStarted = true
	isOvercommitted := false
	for gpuIndex := range gpus.All() {
		k.usedMemoryMiB[gpuIndex] += k.getRequestedMemoryMiB(admitted.job)
		isOvercommitted = isOvercommitted || k.usedMemoryMiB[gpuIndex] > k.getGPUMemoryMiB()
	}
	return isOvercommitted
}

// recordPodExit subtracts the pod's memory from each of gpus.
func (k *kubelet) recordPodExit(pod *v1.Pod, gpus topology.GPUSet) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for gpuIndex := range gpus.All() {
		k.usedMemoryMiB[gpuIndex] -= k.getRequestedMemoryMiB(k.admittedPods[pod.UID].job)
	}
}

// hasCapacityFor reports whether the GPUs with enough unused memory satisfy the request of pendingJob,
// and are also enough for the admitted pods that have not started.
func (k *kubelet) hasCapacityFor(pendingJob job) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	var availableGPUs topology.GPUSet
	for gpuIndex := range k.gpuAllocator.Machine().GPUs {
		if k.usedMemoryMiB[gpuIndex]+k.getRequestedMemoryMiB(pendingJob) <= k.getGPUMemoryMiB() {
			availableGPUs = availableGPUs.With(gpuIndex)
		}
	}
	unreservedCount := availableGPUs.Len()
	for _, admitted := range k.admittedPods {
		if !admitted.isStarted {
			unreservedCount -= admitted.job.request.GPUCount
		}
	}
	return unreservedCount >= pendingJob.request.GPUCount &&
		k.gpuAllocator.SelectGPUs(pendingJob.request, gpualloc.NewCandidates(availableGPUs)) != 0
}
