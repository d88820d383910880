package allocation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// commitAllocations commits all reservations of a new container's pod, if the container requests GPUs.
// It returns an error if the container cannot get its GPUs.
func (m *Manager) commitAllocations(container *containerState) error {
	state := container.podState
	containerIndex := state.pod.FindContainerIndex(container.Name)
	needsReconcile := m.updateStateForContainer(container, containerIndex)
	if needsReconcile {
		m.reconcileLocked()
	}
	if containerIndex < 0 {
		return nil
	}
	if usesOnlyClaims(state.pod.Containers[containerIndex]) {
		return m.commitClaims(state, containerIndex)
	}
	if state.isTerminal() {
		return fmt.Errorf("pod %s is being deleted or has terminated", state.pod.Key())
	}
	if allocation := state.allocations[containerIndex]; allocation.committed {
		if err := m.checkGPUHealth(allocation.GPUs, allocation.gpuSet); err != nil {
			return fmt.Errorf("%w: delete the pod to get other GPUs", err)
		}
		return nil
	}
	if err := m.checkAllocationAllowed(); err != nil {
		return err
	}
	if state.allocationErr != nil {
		return state.allocationErr
	}
	for i := range state.allocations {
		if state.allocations[i].gpuSet != 0 {
			state.allocations[i].committed = true
		}
	}
	return nil
}

// updateStateForContainer updates a podState with what the creation of container implies, and reports whether
// the reservations must be recomputed. containerIndex is -1 if the container requests no GPUs.
func (m *Manager) updateStateForContainer(container *containerState, containerIndex int) bool {
	state := container.podState
	// Earlier instances of the container, and containers that cannot run concurrently with it,
	// have stopped. Their stop events can arrive late or be lost.
	hasChanged := m.removeContainers(state, func(other *containerState) bool {
		if other.Name == container.Name {
			return true
		}
		otherIndex := state.pod.FindContainerIndex(other.Name)
		return containerIndex >= 0 && otherIndex >= 0 && !state.pod.CanRunConcurrently(containerIndex, otherIndex)
	})
	if state.finishedContainers[container.Name] {
		delete(state.finishedContainers, container.Name)
		hasChanged = true
	}
	if containerIndex < 0 {
		return hasChanged
	}
	// A pod with an unhealthy GPU is reallocated only if none of its running containers uses GPUs.
	allocation := state.allocations[containerIndex]
	hasUnhealthyGPU := allocation.committed && m.checkGPUHealth(allocation.GPUs, allocation.gpuSet) != nil
	if hasUnhealthyGPU && !slices.ContainsFunc(state.containers, (*containerState).hasAllocation) {
		clear(state.allocations)
		hasChanged = true
	}
	if container.hasExternalCPUSet && !state.allocations[containerIndex].committed {
		state.kubeletCPUs = container.parseCPUs()
		hasChanged = true
	}
	return hasChanged
}

// checkGPUHealth returns an error for the first of uuids that is unknown or unhealthy.
// gpuSet has the indexes of uuids on the current machine.
func (m *Manager) checkGPUHealth(uuids []string, gpuSet topology.GPUSet) error {
	if gpuSet.Len() == len(uuids) && gpuSet.IsSubsetOf(m.machine.HealthyGPUs()) {
		return nil
	}
	for _, uuid := range uuids {
		matches := m.machine.FindGPUsByUUID([]string{uuid})
		if matches == 0 {
			return fmt.Errorf("%s is not a GPU of this node", uuid)
		}
		gpuIndex := matches.Lowest()
		if fault := m.machine.GPUs[gpuIndex].Fault; fault != "" {
			return fmt.Errorf("GPU %d (%s) is unhealthy: %s", gpuIndex, uuid, fault)
		}
	}
	return nil
}

// checkAllocationAllowed returns an error if new allocations are blocked,
// either by Config.BlockedReason or by a container with externally allocated GPUs.
func (m *Manager) checkAllocationAllowed() error {
	if m.config.BlockedReason != nil {
		return m.config.BlockedReason
	}
	if len(m.externalContainers) == 0 {
		return nil
	}
	containers := slices.Collect(maps.Values(m.externalContainers))
	first := slices.MinFunc(containers, func(left, right *containerState) int {
		return cmp.Or(cmp.Compare(left.ExternalPodKey, right.ExternalPodKey), cmp.Compare(left.ID, right.ID))
	})
	cause := "GPUs that gpu-affinity did not allocate"
	if first.hasUnreadableAnnotation {
		cause = "an allocation annotation that this release cannot read"
	}
	return fmt.Errorf("pod %s has %s: wait for such pods to terminate, or drain the node", first.ExternalPodKey, cause)
}
