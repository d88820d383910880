package allocation

import (
	"cmp"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// reservationResult is the result of reservePod. If err is not nil, allocations has only the committed allocations.
type reservationResult struct {
	allocations []allocationState
	err         error
}

// reservationStrategy determines the order in which reservePods processes pods.
type reservationStrategy struct {
	// keepsReservation selects the pods that are processed first and that keep their reserved GPUs if possible.
	keepsReservation func(*podState) bool
	// boundPodsFirst processes bound pods before nominated pods.
	boundPodsFirst bool
}

// rejectionCounts counts the pods that get no reservation.
type rejectionCounts struct {
	// displacedCount counts bound pods that had a reservation.
	displacedCount int
	// boundCount counts the other bound pods.
	boundCount     int
	nominatedCount int
}

// isBetterThan compares the counts in order of severity.
func (r rejectionCounts) isBetterThan(other rejectionCounts) bool {
	return cmp.Or(
		cmp.Compare(r.displacedCount, other.displacedCount),
		cmp.Compare(r.boundCount, other.boundCount),
		cmp.Compare(r.nominatedCount, other.nominatedCount),
	) < 0
}

// recomputeReservations recomputes all reservations together, strict and large pods first. In order
// of arrival, a small pod would often fragment the only GPU group that satisfies the next pod.
func (m *Manager) recomputeReservations() {
	var pendingPods []*podState
	for _, state := range m.podStates {
		if state.hasPendingAllocation() {
			pendingPods = append(pendingPods, state)
		}
	}
	if len(pendingPods) == 0 {
		return
	}
	slices.SortFunc(pendingPods, compareReservationOrder)

	// If recomputing every reservation rejects a pod, try to keep all
	// existing reservations, and then to keep only those of bound pods.
	hasBoundReservation := func(state *podState) bool { return state.hasReservation() && state.pod.Bound }
	strategies := []reservationStrategy{
		{keepsReservation: func(*podState) bool { return false }},
		{keepsReservation: (*podState).hasReservation, boundPodsFirst: true},
		{keepsReservation: hasBoundReservation, boundPodsFirst: true},
	}
	var bestResults map[*podState]reservationResult
	var bestCounts rejectionCounts
	for _, strategy := range strategies {
		results := m.reservePods(pendingPods, strategy)
		counts := countRejectedPods(results)
		if bestResults == nil || counts.isBetterThan(bestCounts) {
			bestResults = results
			bestCounts = counts
		}
		if bestCounts == (rejectionCounts{}) {
			break
		}
	}
	for state, result := range bestResults {
		state.allocations = result.allocations
		state.allocationErr = result.err
	}
}

// compareReservationOrder sorts strict pods first, then larger pods, then isolated pods, then older pods.
func compareReservationOrder(leftState, rightState *podState) int {
	left, right := leftState.pod, rightState.pod
	return cmp.Or(
		compareTrueFirst(left.GPURequest.IsStrict(), right.GPURequest.IsStrict()),
		cmp.Compare(right.GetPeakGPUCount(), left.GetPeakGPUCount()),
		compareTrueFirst(left.Isolation != apis.IsolationNone, right.Isolation != apis.IsolationNone),
		left.CreationTimestamp.Compare(right.CreationTimestamp.Time),
		cmp.Compare(left.UID, right.UID),
	)
}

// compareTrueFirst is a comparison function that sorts true before false.
func compareTrueFirst(left, right bool) int {
	switch {
	case left == right:
		return 0
	case left:
		return -1
	}
	return 1
}

func countRejectedPods(results map[*podState]reservationResult) rejectionCounts {
	var counts rejectionCounts
	for state, result := range results {
		if result.err == nil {
			continue
		}
		switch {
		case state.pod.Bound && state.hasReservation():
			counts.displacedCount++
		case state.pod.Bound:
			counts.boundCount++
		default:
			counts.nominatedCount++
		}
	}
	return counts
}

// reservePods calls reservePod for each of pendingPods, in the order that strategy sets. It modifies no podState.
func (m *Manager) reservePods(pendingPods []*podState, strategy reservationStrategy) map[*podState]reservationResult {
	orderedPods := slices.Clone(pendingPods)
	slices.SortStableFunc(orderedPods, func(left, right *podState) int {
		return cmp.Or(
			compareTrueFirst(strategy.keepsReservation(left), strategy.keepsReservation(right)),
			compareTrueFirst(strategy.boundPodsFirst && left.pod.Bound, strategy.boundPodsFirst && right.pod.Bound),
		)
	})
	usage := m.computeUsage((*podState).hasPendingAllocation)
	results := make(map[*podState]reservationResult, len(pendingPods))
	for i, state := range orderedPods {
		// A pod that was restored from allocation annotations can have both committed and pending allocations.
		otherUsage := usage
		for _, later := range orderedPods[i+1:] {
			otherUsage.addPod(later.pod, filterCommitted(later.allocations))
		}
		keepsReservation := strategy.keepsReservation(state)
		var result reservationResult
		if keepsReservation {
			result = m.reservePod(state, &otherUsage, scopeReservedGPUs)
		}
		if !keepsReservation || result.err != nil {
			result = m.reservePod(state, &otherUsage, scopeAllGPUs)
		}
		usage.addPod(state.pod, result.allocations)
		results[state] = result
	}
	return results
}
