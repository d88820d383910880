package allocation

import (
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// RuntimeContainer is a container that exists in the runtime when the plugin connects.
type RuntimeContainer struct {
	Container
	Namespace, PodName string
	// Allocation is the content of the container's allocation annotation, or nil if it has no valid annotation.
	Allocation *Allocation
	// HasUnknownFormat is set if the annotation has the container's ID, but has a newer version or cannot be decoded.
	HasUnknownFormat bool
	// HasExternalCPUSet is the value of AllocationResult.HasExternalCPUSet that the annotation records.
	HasExternalCPUSet bool
	// Starting is set if the container has been created but not started.
	Starting bool
	// IsStatic is set for a container of a static pod, which is never allocated GPUs.
	IsStatic bool
}

// HasAnnotatedGPUs reports whether the container's allocation annotation lists GPUs.
func (c RuntimeContainer) HasAnnotatedGPUs() bool {
	return c.Allocation != nil && len(c.Allocation.GPUs) > 0
}

// Synchronize replaces the manager's containers with the runtime's, and restores their allocations. It returns
// the cpuset updates to apply, and the containers that require this plugin but run without their GPUs.
func (m *Manager) Synchronize(runtimeContainers []RuntimeContainer) ([]CPUSetUpdate, []RuntimeContainer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hasSynchronized = true
	previousContainers := m.containers
	m.containers = make(map[string]*containerState, len(runtimeContainers))
	for _, state := range m.podStates {
		state.containers = nil
	}
	var containersWithoutGPUs []RuntimeContainer
	for _, runtimeContainer := range runtimeContainers {
		previous := previousContainers[runtimeContainer.ID]
		container := &containerState{
			Container:         runtimeContainer.Container,
			hasExternalCPUSet: runtimeContainer.HasExternalCPUSet || (previous != nil && previous.hasExternalCPUSet),
			starting:          runtimeContainer.Starting,
		}
		isRestored := m.restoreFromAnnotation(runtimeContainer)
		switch {
		case container.ExternalPodKey != "":
		case m.mayHaveUnknownGPUs(runtimeContainer, isRestored):
			container.ExternalPodKey = runtimeContainer.Namespace + "/" + runtimeContainer.PodName
			container.hasUnreadableAnnotation = true
		case !isRestored && m.hasGPURequestLocked(container.PodUID, container.Name):
			pod := m.pods[container.PodUID]
			if pod.RequiresPlugin && m.config.BlockedReason == nil {
				containersWithoutGPUs = append(containersWithoutGPUs, runtimeContainer)
			} else {
				container.ExternalPodKey = pod.Key()
			}
		}
		m.containers[container.ID] = container
	}
	// This is a separate loop because restoreFromAnnotation can create the podState of an earlier container.
	for _, container := range m.containers {
		container.podState = m.ensurePodState(container.PodUID)
		m.addContainer(container)
		m.recordExternalAllocation(container)
	}
	m.applySavedAllocations()
	m.reconcileLocked()
	updates := m.restoreCPUSets(runtimeContainers)
	return updates, containersWithoutGPUs
}

// mayHaveUnknownGPUs reports whether an annotation of an unknown format can describe GPUs that
// were not restored from it. isRestored is the result of restoreFromAnnotation for container.
func (m *Manager) mayHaveUnknownGPUs(container RuntimeContainer, isRestored bool) bool {
	if !container.HasUnknownFormat || container.IsStatic {
		return false
	}
	if container.HasAnnotatedGPUs() {
		uuids := container.Allocation.GPUs
		return !isRestored || m.machine.FindGPUsByUUID(uuids).Len() != len(uuids)
	}
	return m.pods[container.PodUID] == nil || m.hasGPURequestLocked(container.PodUID, container.Name)
}

// restoreFromAnnotation commits the allocation in a container's annotation if the pod spec allows it, and reports
// whether it does. For a deleted pod the annotation is always accepted: its GPUs are in use until the container stops.
func (m *Manager) restoreFromAnnotation(container RuntimeContainer) bool {
	if !container.HasAnnotatedGPUs() {
		return false
	}
	annotation := container.Allocation
	savedCPUs := m.findSavedExclusiveCPUs(container.Container)
	state := m.ensurePodState(container.PodUID)
	if m.pods[container.PodUID] == nil && (state == nil || state.pod.FindContainerIndex(container.Name) < 0) {
		state = m.addOrphanedContainer(container, annotation.ExclusiveCPUs || !savedCPUs.IsEmpty())
	}
	containerIndex := findMatchingContainerIndex(state, container.Name, *annotation)
	if containerIndex < 0 {
		return false
	}
	allocation := &state.allocations[containerIndex]
	if !allocation.committed || !slices.Equal(allocation.GPUs, annotation.GPUs) {
		*allocation = m.buildRestoredAllocation(state, *annotation)
		allocation.exclusiveCPUSet = savedCPUs
	}
	return true
}

// addOrphanedContainer adds a container whose pod is not in the API to that pod's podState, which
// it creates if necessary and returns. The container's spec is derived from its allocation annotation.
func (m *Manager) addOrphanedContainer(container RuntimeContainer, hasExclusiveCPUs bool) *podState {
	state := m.podStates[container.PodUID]
	if state == nil {
		state = &podState{
			pod: &podinfo.Pod{
				UID:       container.PodUID,
				Namespace: container.Namespace,
				Name:      container.PodName,
				Bound:     true,
			},
			finishedContainers: map[string]bool{},
			deleted:            true,
		}
		m.podStates[container.PodUID] = state
	}
	pod := *state.pod // a podinfo.Pod is read-only, because snapshots share it
	if hasExclusiveCPUs {
		// With these values the container keeps its exclusive CPUs until it stops.
		pod.GPURequest.Mode = gpualloc.ModeLink
		pod.Guaranteed = true
	}
	spec := podinfo.Container{Name: container.Name, MemoryMiB: container.Allocation.MemoryMiB}
	if container.Allocation.Claimed {
		spec.Claims = []podinfo.Claim{{}}
	} else {
		spec.GPUCount = len(container.Allocation.GPUs)
	}
	pod.Containers = append(slices.Clip(pod.Containers), spec)
	state.pod = &pod
	state.allocations = append(state.allocations, allocationState{})
	return state
}

// findMatchingContainerIndex returns the index of containerName in state.pod.Containers if
// that container's spec allows the stored allocation. Otherwise, or if state is nil, it returns -1.
func findMatchingContainerIndex(state *podState, containerName string, stored Allocation) int {
	if state == nil {
		return -1
	}
	containerIndex := state.pod.FindContainerIndex(containerName)
	if containerIndex < 0 || !isAllowedBySpec(stored, state.pod.Containers[containerIndex]) {
		return -1
	}
	return containerIndex
}

func isAllowedBySpec(stored Allocation, spec podinfo.Container) bool {
	if stored.Claimed {
		return len(spec.Claims) > 0
	}
	return len(stored.GPUs) == spec.GPUCount && (stored.MemoryMiB == 0 || stored.MemoryMiB == spec.MemoryMiB)
}

// buildRestoredAllocation returns the committed state for an allocation from an annotation or the checkpoint.
func (m *Manager) buildRestoredAllocation(state *podState, stored Allocation) allocationState {
	stored.ExclusiveCPUs = false
	gpuSet := m.machine.FindGPUsByUUID(stored.GPUs)
	return allocationState{
		Allocation: stored,
		gpuSet:     gpuSet,
		committed:  true,
		reason:     m.gpuAllocator.DescribeGPUs(state.pod.GPURequest, gpuSet) + "; restored after an agent restart",
	}
}
