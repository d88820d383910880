package allocation

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Checkpoint has the committed allocations and the prepared claims. Allocation annotations alone
// cannot restore a Manager, because the runtime lists neither exited containers nor claims.
type Checkpoint struct {
	Allocations []SavedAllocation `json:"grants"`
	Claims      []Claim           `json:"claims"`
}

// SavedAllocation is the committed allocation of one container in a Checkpoint.
type SavedAllocation struct {
	PodUID        types.UID `json:"pod"`
	ContainerName string    `json:"container"`
	Allocation
	// CPUs has the container's exclusive CPUs. It is empty for a container in the shared pool.
	CPUs topology.CPUs `json:"cpus"`
}

// GetCheckpoint returns the state to persist, in a deterministic order. It
// includes the allocations from RestoreCheckpoint that Synchronize has not applied yet.
func (m *Manager) GetCheckpoint() Checkpoint {
	m.mu.Lock()
	checkpoint := Checkpoint{
		Allocations: slices.Clone(m.savedAllocations),
		Claims:      slices.Collect(maps.Values(m.claims)),
	}
	for uid, state := range m.podStates {
		for i, allocation := range state.allocations {
			if !allocation.committed {
				continue
			}
			checkpoint.Allocations = append(checkpoint.Allocations, SavedAllocation{
				PodUID:        uid,
				ContainerName: state.pod.Containers[i].Name,
				Allocation:    allocation.Allocation,
				CPUs:          topology.CPUs{CPUSet: allocation.exclusiveCPUSet},
			})
		}
	}
	m.mu.Unlock()
	slices.SortFunc(checkpoint.Allocations, func(left, right SavedAllocation) int {
		return cmp.Or(cmp.Compare(left.PodUID, right.PodUID), cmp.Compare(left.ContainerName, right.ContainerName))
	})
	slices.SortFunc(checkpoint.Claims, compareClaimUIDs)
	return checkpoint
}

// RestoreCheckpoint loads a result of GetCheckpoint. Its claims take
// effect immediately, and its allocations at the next Synchronize.
func (m *Manager) RestoreCheckpoint(checkpoint Checkpoint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, claim := range checkpoint.Claims {
		m.claims[claim.UID] = claim
	}
	m.savedAllocations = checkpoint.Allocations
	m.reconcileLocked()
}

// findSavedExclusiveCPUs returns the container's current cpuset if the checkpoint lists exactly these
// CPUs as exclusive to it. Otherwise it returns an empty set, because the checkpoint can be stale.
func (m *Manager) findSavedExclusiveCPUs(container Container) cpuset.CPUSet {
	for _, saved := range m.savedAllocations {
		isSameContainer := saved.PodUID == container.PodUID && saved.ContainerName == container.Name
		if isSameContainer && saved.CPUs.Equals(container.parseCPUs()) {
			return saved.CPUs.CPUSet
		}
	}
	return cpuset.CPUSet{}
}

// applySavedAllocations commits the checkpoint's allocations. It skips the stale ones: those that the pod spec
// does not allow, that an allocation annotation has superseded, or whose GPUs another container uses.
func (m *Manager) applySavedAllocations() {
	// Drop the reservations, which would make the saved GPUs appear allocated.
	if len(m.savedAllocations) > 0 {
		for _, state := range m.podStates {
			state.allocations = filterCommitted(state.allocations)
		}
	}
	for _, saved := range m.savedAllocations {
		if !saved.CPUs.IsEmpty() {
			m.sharedPool.enforced = true
		}
		state := m.podStates[saved.PodUID]
		containerIndex := findMatchingContainerIndex(state, saved.ContainerName, saved.Allocation)
		if containerIndex < 0 || state.allocations[containerIndex].committed {
			continue
		}
		allocation := m.buildRestoredAllocation(state, saved.Allocation)
		if saved.Claimed || m.hasCapacityFor(state, containerIndex, allocation) {
			allocation.exclusiveCPUSet = saved.CPUs.CPUSet
			state.allocations[containerIndex] = allocation
		}
	}
	m.savedAllocations = nil
}

// hasCapacityFor reports whether the healthy GPUs of allocation are free for the container
// at containerIndex, and whether the pod stays within its peak GPU count with allocation added.
func (m *Manager) hasCapacityFor(state *podState, containerIndex int, allocation allocationState) bool {
	otherUsage := m.computeUsage(func(other *podState) bool { return other == state })
	usage, _ := computeConcurrentUsage(&otherUsage, state.pod, state.allocations, containerIndex)
	healthyGPUs := allocation.gpuSet & m.machine.HealthyGPUs()
	podGPUs := getAllocatedGPUs(state.allocations) | allocation.gpuSet
	return healthyGPUs.IsSubsetOf(usage.getFreeGPUs(m.machine, allocation.getShare())) &&
		podGPUs.Len() <= state.pod.GetPeakGPUCount()
}
