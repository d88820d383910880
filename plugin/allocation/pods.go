package allocation

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// podState is the manager's record of a pod that requests GPUs.
type podState struct {
	pod *podinfo.Pod
	// allocations has one element for each of pod.Containers, at the same index.
	allocations []allocationState
	// allocationErr is the reason why the pod has no reservation.
	allocationErr error
	// kubeletCPUs is the cpuset that kubelet's CPU manager has assigned to a container of the pod.
	kubeletCPUs cpuset.CPUSet
	// containers has the pod's containers that have not stopped.
	containers []*containerState
	// finishedContainers has the names of the app containers that have exited and that kubelet will not restart.
	finishedContainers map[string]bool
	// deleted is set once the pod has been removed from the API.
	deleted bool
	// released is set once the pod is terminal, its containers have stopped and its allocations are cleared.
	released bool
}

// isTerminal reports whether kubelet will start no more containers of the pod. For a pod that runs
// to completion, the container exits show this about a second before the pod's phase does.
func (p *podState) isTerminal() bool {
	if p.deleted || p.pod.Deleting || p.pod.Terminated {
		return true
	}
	return p.pod.RestartPolicy != v1.RestartPolicyAlways && len(p.finishedContainers) == len(p.pod.AppContainerNames)
}

// hasPendingAllocation reports whether the pod is not terminal and has a container
// without a committed allocation. Containers that use only ResourceClaims are ignored.
func (p *podState) hasPendingAllocation() bool {
	for i, spec := range p.pod.Containers {
		if !usesOnlyClaims(spec) && !p.allocations[i].committed {
			return !p.isTerminal()
		}
	}
	return false
}

// hasReservation reports whether a pod with a pending allocation has GPUs reserved for all its containers.
func (p *podState) hasReservation() bool {
	return p.allocationErr == nil && getAllocatedGPUs(p.allocations) != 0
}

// usesOnlyClaims reports whether a container references ResourceClaims and requests no GPUs as an extended resource.
func usesOnlyClaims(spec podinfo.Container) bool {
	return spec.GPUCount == 0 && len(spec.Claims) > 0
}

// HasBoundPod reports whether SetPod has recorded the pod as bound to this node.
func (m *Manager) HasBoundPod(uid types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	pod := m.pods[uid]
	return pod != nil && pod.Bound
}

// HasGPURequest reports whether a container requests GPUs as an extended resource.
func (m *Manager) HasGPURequest(podUID types.UID, containerName string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hasGPURequestLocked(podUID, containerName)
}

func (m *Manager) hasGPURequestLocked(podUID types.UID, containerName string) bool {
	pod := m.pods[podUID]
	if pod == nil {
		return false
	}
	containerIndex := pod.FindContainerIndex(containerName)
	return containerIndex >= 0 && pod.Containers[containerIndex].GPUCount > 0
}

// SetPod adds or updates a pod that is bound to the node or nominated for it.
func (m *Manager) SetPod(pod *podinfo.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Bound and nominated pods come from separate informers, so a nomination event can arrive after the binding.
	known := m.pods[pod.UID]
	if known != nil && known.Bound && !pod.Bound {
		return
	}
	m.pods[pod.UID] = pod
	// The initial list can have thousands of terminated pods, none of which changes the Snapshot.
	if known == nil && pod.Terminated && m.podStates[pod.UID] == nil {
		return
	}
	if len(pod.Containers) == 0 {
		// A pod without GPUs can still request a topology resource or require a node label.
		m.notifyListeners()
		return
	}
	state := m.ensurePodState(pod.UID)
	// Match allocations by container name: a podState that was restored
	// from allocation annotations alone does not list its containers in spec order.
	allocations := make([]allocationState, len(pod.Containers))
	for oldIndex, allocation := range state.allocations {
		if newIndex := pod.FindContainerIndex(state.pod.Containers[oldIndex].Name); newIndex >= 0 {
			allocations[newIndex] = allocation
		}
	}
	state.pod = pod
	state.allocations = allocations
	state.deleted = false
	m.reconcileLocked()
}

// ensurePodState returns the podState of a pod, or nil if the pod is unknown or
// requests no GPUs. It creates the podState of a new pod, and recreates that of a terminated pod.
func (m *Manager) ensurePodState(uid types.UID) *podState {
	if pod := m.pods[uid]; m.podStates[uid] == nil && pod != nil && len(pod.Containers) > 0 {
		m.podStates[uid] = &podState{
			pod:                pod,
			allocations:        make([]allocationState, len(pod.Containers)),
			finishedContainers: map[string]bool{},
		}
	}
	return m.podStates[uid]
}

// RemovePod records that a pod has been removed from the API or is no longer nominated for the node.
func (m *Manager) RemovePod(pod *podinfo.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.pods[pod.UID]; known == nil || (known.Bound && !pod.Bound) {
		return
	}
	delete(m.pods, pod.UID)
	if state := m.podStates[pod.UID]; state != nil {
		state.deleted = true
	}
	m.reconcileLocked()
}
