package allocation

import (
	"cmp"
	"slices"

	"k8s.io/utils/cpuset"
)

// exclusivitySource is how the manager knows that a running container's
// current cpuset is exclusive. The constants are in order of decreasing reliability.
type exclusivitySource uint8

const (
	// sourceAllocationState means that the checkpoint, or the manager's state from before a reconnect, lists exactly
	// these CPUs. Both reflect in-place resizes, and both cover annotations that were written by release 0.1.0.
	sourceAllocationState exclusivitySource = iota
	// sourceAnnotation means that the container had exclusive CPUs when it was created.
	sourceAnnotation
	// sourceNone means that the container is not known to have exclusive CPUs.
	sourceNone
)

// cpuRestoreEntry is a running container that has an allocation.
type cpuRestoreEntry struct {
	container   *containerState
	currentCPUs cpuset.CPUSet
	source      exclusivitySource
}

// restoreCPUSets rebuilds the exclusive CPU allocations from the current cpusets of runtimeContainers, and returns
// the updates for the cpusets that change. Every container that can keep its cpuset is restored
// before any container gets new CPUs, so that it cannot lose its CPUs to that container.
func (m *Manager) restoreCPUSets(runtimeContainers []RuntimeContainer) []CPUSetUpdate {
	entries := m.listCPURestoreEntries(runtimeContainers)
	// The recorded CPUs can come from a stale checkpoint, so they must not block a container
	// that is known to be exclusive. Afterwards they protect the containers that are waiting for a restart.
	recordedCPUs := m.clearExclusiveCPUs()
	keptCPUs := cpuset.New()
	var remaining []cpuRestoreEntry
	for _, entry := range entries {
		if entry.source == sourceNone || !m.canKeepExclusiveCPUs(entry) {
			remaining = append(remaining, entry)
			continue
		}
		allocation := entry.container.getAllocation()
		allocation.exclusiveCPUSet = entry.currentCPUs
		keptCPUs = keptCPUs.Union(entry.currentCPUs)
		delete(recordedCPUs, allocation)
	}
	for allocation, cpus := range recordedCPUs {
		allocation.exclusiveCPUSet = cpus.Difference(keptCPUs)
	}

	// Without a checkpoint, a container can have exclusive CPUs that its
	// annotation does not show: after an in-place resize, or if release 0.1.0 created it.
	var unrestored []cpuRestoreEntry
	for _, entry := range remaining {
		if m.canKeepExclusiveCPUs(entry) {
			entry.container.getAllocation().exclusiveCPUSet = entry.currentCPUs
		} else {
			unrestored = append(unrestored, entry)
		}
	}

	for _, entry := range unrestored {
		// allocateExclusiveCPUs replaces this value, and prefers its CPUs.
		entry.container.getAllocation().exclusiveCPUSet = entry.currentCPUs
		// Mems is kept, because pages that are already allocated would not migrate to a new memory node.
		mems := entry.container.Mems
		m.allocateExclusiveCPUs(entry.container)
		entry.container.Mems = mems
	}
	m.sharedPool.upToDate = false
	return m.updateCPUSets(nil)
}

// listCPURestoreEntries returns the runtimeContainers that have an allocation, sorted by exclusivitySource and ID.
func (m *Manager) listCPURestoreEntries(runtimeContainers []RuntimeContainer) []cpuRestoreEntry {
	var entries []cpuRestoreEntry
	for _, runtimeContainer := range runtimeContainers {
		container := m.containers[runtimeContainer.ID]
		if container == nil || !container.hasAllocation() {
			continue
		}
		entry := cpuRestoreEntry{container: container, currentCPUs: container.parseCPUs(), source: sourceNone}
		switch {
		case container.hasExclusiveCPUs() && container.getAllocation().exclusiveCPUSet.Equals(entry.currentCPUs):
			entry.source = sourceAllocationState
		case runtimeContainer.Allocation != nil && runtimeContainer.Allocation.ExclusiveCPUs:
			entry.source = sourceAnnotation
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(left, right cpuRestoreEntry) int {
		return cmp.Or(cmp.Compare(left.source, right.source), cmp.Compare(left.container.ID, right.container.ID))
	})
	return entries
}

// clearExclusiveCPUs clears the exclusive CPUs of every allocation, and returns the previous non-empty values.
func (m *Manager) clearExclusiveCPUs() map[*allocationState]cpuset.CPUSet {
	previousCPUs := map[*allocationState]cpuset.CPUSet{}
	for _, state := range m.podStates {
		for i := range state.allocations {
			allocation := &state.allocations[i]
			if !allocation.exclusiveCPUSet.IsEmpty() {
				previousCPUs[allocation] = allocation.exclusiveCPUSet
				allocation.exclusiveCPUSet = cpuset.CPUSet{}
			}
		}
	}
	return previousCPUs
}

// canKeepExclusiveCPUs reports whether the pinning policy allocates exactly entry.currentCPUs as exclusive CPUs.
func (m *Manager) canKeepExclusiveCPUs(entry cpuRestoreEntry) bool {
	if !m.isPinned(entry.container) {
		return false
	}
	cpus, _ := m.cpuAllocator.ApplyPolicy(m.buildCPURequest(entry.container, entry.currentCPUs))
	return !cpus.IsEmpty() && cpus.Equals(entry.currentCPUs)
}
