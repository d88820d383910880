package allocation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// kubeletLocalityScore is the tie-break score of a GPU that is local to
// podState.kubeletCPUs. It outweighs the score for memory usage, which is at most 101.
const kubeletLocalityScore = 1000

// selectionScope restricts the GPUs that reservePod can select for a container.
type selectionScope uint8

const (
	// scopeAllGPUs allows every free GPU.
	scopeAllGPUs selectionScope = iota
	// scopeReservedGPUs allows only the free GPUs that are already reserved for the container.
	scopeReservedGPUs
)

// reservePod selects GPUs for all of a pod's containers or for none, given
// the usage of the other pods and the claims. It does not modify state.
func (m *Manager) reservePod(state *podState, otherUsage *gpuUsage, scope selectionScope) reservationResult {
	if err := m.checkReservationAllowed(state, otherUsage); err != nil {
		return reservationResult{allocations: filterCommitted(state.allocations), err: err}
	}
	// App containers and sidecars run longest, so they select first. If a large init container
	// does not fit after that, the largest container selects first and the others reuse its GPUs.
	var firstErr error
	for _, initContainersLast := range []bool{true, false} {
		order := sortContainerIndexes(state.pod, initContainersLast)
		allocations, err := m.reserveContainers(state, order, otherUsage, scope)
		if err == nil {
			return reservationResult{allocations: allocations}
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return reservationResult{allocations: filterCommitted(state.allocations), err: firstErr}
}

// checkReservationAllowed returns an error if the pod must be rejected regardless of which GPUs are free.
func (m *Manager) checkReservationAllowed(state *podState, otherUsage *gpuUsage) error {
	if state.pod.ValidationError != nil {
		return state.pod.ValidationError
	}
	if err := otherUsage.checkNodeIsolation(state.pod); err != nil {
		return err
	}
	// A pod that was allocated GPUs before the API changed to DRA keeps them.
	if m.config.API == apis.APIDRA && !state.hasReservation() &&
		getAllocatedGPUs(filterCommitted(state.allocations)) == 0 {
		return errors.New("this node advertises its GPUs through DRA: use a ResourceClaim, or another node")
	}
	return nil
}

// sortContainerIndexes returns the indexes of pod.Containers by descending GPU count.
// With initContainersLast, the init containers come after all others.
func sortContainerIndexes(pod *podinfo.Pod, initContainersLast bool) []int {
	indexes := make([]int, len(pod.Containers))
	for i := range indexes {
		indexes[i] = i
	}
	slices.SortStableFunc(indexes, func(leftIndex, rightIndex int) int {
		left, right := pod.Containers[leftIndex], pod.Containers[rightIndex]
		return cmp.Or(
			compareTrueFirst(initContainersLast && !left.IsInit, initContainersLast && !right.IsInit),
			cmp.Compare(right.GPUCount, left.GPUCount),
		)
	})
	return indexes
}

// reserveContainers returns the pod's committed allocations together with a new reservation for
// each other container that requests GPUs. It selects GPUs in the order of containerIndexes.
func (m *Manager) reserveContainers(
	state *podState, containerIndexes []int, otherUsage *gpuUsage, scope selectionScope,
) ([]allocationState, error) {
	pod := state.pod
	allocations := filterCommitted(state.allocations)
	for _, containerIndex := range containerIndexes {
		spec := pod.Containers[containerIndex]
		if spec.GPUCount == 0 || allocations[containerIndex].committed {
			continue
		}
		request := pod.GPURequest
		request.GPUCount = spec.GPUCount
		filter := pod.Filter
		filter.MinMemoryMiB = spec.MemoryMiB
		share := m.getRequestedShare(pod, spec)

		usage, reusableGPUs := computeConcurrentUsage(otherUsage, pod, allocations, containerIndex)
		freeGPUs := usage.getFreeGPUs(m.machine, share)
		if scope == scopeReservedGPUs {
			freeGPUs &= state.allocations[containerIndex].gpuSet
		}
		podGPUs := getAllocatedGPUs(allocations)
		candidates := gpualloc.Candidates{
			Eligible:       filter.BuildCandidates(m.machine, freeGPUs).Eligible,
			Free:           usage.getFreeGPUs(m.machine, Share{}) &^ podGPUs,
			TieBreakScores: m.computeTieBreakScores(state, &usage, share),
		}
		gpuSet, candidates := m.selectGPUsWithReuse(request, candidates, reusableGPUs, podGPUs, pod.GetPeakGPUCount())
		if gpuSet == 0 {
			return nil, wrapNoFitError(spec.Name, share, m.gpuAllocator.BuildNoFitError(request, filter, freeGPUs))
		}
		allocations[containerIndex] = allocationState{
			GPUs:      m.machine.ListUUIDs(gpuSet),
			MemoryMiB: share.MemoryMiB,
			Cores:     share.Cores,
			Trusted:   share.MemoryMiB > 0 && m.config.Sharing == apis.SharingTrusted,
			gpuSet:    gpuSet,
			reason:    m.describeSelection(request, candidates, gpuSet),
		}
	}
	return allocations, nil
}

// wrapNoFitError adds the container's name, and its share if it requests one, to err.
func wrapNoFitError(containerName string, share Share, err error) error {
	if share.MemoryMiB == 0 {
		return fmt.Errorf("container %s: %w", containerName, err)
	}
	return fmt.Errorf("container %s, for a share of %d MiB and %d%% of the cores: %w",
		containerName, share.MemoryMiB, share.Cores, err)
}

// describeSelection returns the value for AllocationResult.Reason. It compares
// gpuSet with the other candidates only if no tie-break scores were used.
func (m *Manager) describeSelection(
	request gpualloc.Request, candidates gpualloc.Candidates, gpuSet topology.GPUSet,
) string {
	if candidates.TieBreakScores != nil {
		return m.gpuAllocator.DescribeGPUs(request, gpuSet)
	}
	return m.gpuAllocator.ExplainSelection(request, candidates, gpuSet)
}

// getRequestedShare returns a container's share of each GPU, or the zero Share if it gets whole GPUs.
func (m *Manager) getRequestedShare(pod *podinfo.Pod, spec podinfo.Container) Share {
	if m.config.Sharing == apis.SharingOff || spec.WholeGPUs || pod.Isolation == apis.IsolationGPU {
		return Share{}
	}
	return Share{MemoryMiB: spec.MemoryMiB, Cores: spec.Cores}
}

// computeConcurrentUsage returns otherUsage plus the allocations of the pod's containers that can run concurrently
// with the container at containerIndex. It also returns the pod's GPUs that none of those containers uses.
func computeConcurrentUsage(
	otherUsage *gpuUsage, pod *podinfo.Pod, allocations []allocationState, containerIndex int,
) (gpuUsage, topology.GPUSet) {
	usage := *otherUsage
	reusableGPUs := getAllocatedGPUs(allocations)
	for i, allocation := range allocations {
		if pod.CanRunConcurrently(containerIndex, i) {
			usage.addShare(allocation.gpuSet, allocation.getShare())
			reusableGPUs &^= allocation.gpuSet
		}
	}
	return usage, reusableGPUs
}

// selectGPUsWithReuse selects GPUs for one container, preferring reusableGPUs. Together with podGPUs, the selection
// never exceeds maxPodGPUCount, which is the pod's request as the scheduler counts it. It returns the
// selection, which is empty if nothing fits, and the candidates from which it was made.
func (m *Manager) selectGPUsWithReuse(
	request gpualloc.Request, candidates gpualloc.Candidates, reusableGPUs, podGPUs topology.GPUSet, maxPodGPUCount int,
) (topology.GPUSet, gpualloc.Candidates) {
	reusableGPUs &= candidates.Eligible
	reuseCandidates := candidates
	if reusableGPUs.Len() >= request.GPUCount {
		reuseCandidates.Eligible = reusableGPUs
	} else {
		reuseCandidates.Required = reusableGPUs
	}
	for _, attempt := range []gpualloc.Candidates{reuseCandidates, candidates} {
		gpuSet := m.gpuAllocator.SelectGPUs(request, attempt)
		if gpuSet != 0 && (podGPUs|gpuSet).Len() <= maxPodGPUCount {
			return gpuSet, attempt
		}
	}
	return 0, candidates
}

// computeTieBreakScores returns a score for each GPU that decides between equally connected sets, or nil.
// For a share, GPUs with more allocated memory score higher, or lower with the spread policy.
// GPUs that are local to at least three quarters of state.kubeletCPUs score highest.
func (m *Manager) computeTieBreakScores(state *podState, usage *gpuUsage, share Share) []int {
	kubeletCPUs := state.kubeletCPUs
	if share.MemoryMiB == 0 && kubeletCPUs.IsEmpty() {
		return nil
	}
	scores := make([]int, len(m.machine.GPUs))
	for i, gpu := range m.machine.GPUs {
		if usedMiB := usage.shares[i].MemoryMiB; usedMiB > 0 && share.MemoryMiB > 0 {
			scores[i] = 1 + 100*usedMiB/max(1, gpu.MemoryMiB)
			if state.pod.GPURequest.Spread {
				scores[i] = -scores[i]
			}
		}
		if !kubeletCPUs.IsEmpty() && 4*kubeletCPUs.Intersection(gpu.CPUs.CPUSet).Size() >= 3*kubeletCPUs.Size() {
			scores[i] += kubeletLocalityScore
		}
	}
	return scores
}
