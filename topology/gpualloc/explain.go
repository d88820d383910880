package gpualloc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// DescribeGPUs returns a summary of gpus: the bottleneck link, the NUMA nodes and, if request has a NIC mode,
// the worst link to a NIC.
func (a *Allocator) DescribeGPUs(request Request, gpus topology.GPUSet) string {
	score := a.ComputeScore(gpus)
	var clauses []string
	if gpus.Len() > 1 {
		clauses = append(clauses, "bottleneck link "+score.BottleneckLink.String())
	}
	if nodeIDs := a.machine.ListNUMANodeIDs(gpus); len(nodeIDs) == int(score.NUMANodeCount) {
		clauses = append(clauses, "NUMA "+strings.ReplaceAll(strings.Trim(fmt.Sprint(nodeIDs), "[]"), " ", "+"))
	} else {
		clauses = append(clauses, "NUMA unknown")
	}
	if request.NIC != NICNone {
		if score.WorstNICLink == topology.Self {
			clauses = append(clauses, "no RDMA NIC on this machine")
		} else {
			clauses = append(clauses, "farthest NIC at "+score.WorstNICLink.String())
		}
	}
	return strings.Join(clauses, ", ")
}

// ExplainSelection describes selected, which is the result of SelectGPUs for request and candidates,
// and names the criterion on which the second-best set ranks lower.
func (a *Allocator) ExplainSelection(request Request, candidates Candidates, selected topology.GPUSet) string {
	description := a.DescribeGPUs(request, selected)
	if !a.IsExact() {
		return fmt.Sprintf("%s; selected by greedy search, which is not exact: the machine has more than %d GPUs",
			description, maxExactGPUCount)
	}
	if !a.IsOptimal(selected) && getSortOrder(request)&orderNUMAFirst == 0 {
		optimal := a.selectOptimalSet(request.GPUCount)
		description += fmt.Sprintf(" (optimal with all GPUs free: %s)", a.DescribeGPUs(Request{}, optimal))
	}
	secondBest := a.findSecondBest(request, candidates, selected)
	if secondBest == 0 {
		return description + "; no other set satisfies the request"
	}
	difference := a.describeRankDifference(request, candidates, selected, secondBest)
	return fmt.Sprintf("%s; the second-best set, %s, %s", description, secondBest, difference)
}

// findSecondBest returns the highest-ranked set other than selected, or the empty set if there is none.
// Every other set omits at least one GPU of selected, so one search without each of those GPUs covers them all.
func (a *Allocator) findSecondBest(request Request, candidates Candidates, selected topology.GPUSet) topology.GPUSet {
	var secondBest topology.GPUSet
	for gpu := range selected.All() {
		reduced := candidates
		reduced.Eligible &^= 1 << gpu
		alternative := a.SelectGPUs(request, reduced)
		if alternative == 0 {
			continue
		}
		if secondBest == 0 || cmp.Or(
			a.compareSets(request, &candidates, alternative, secondBest),
			slices.Compare(secondBest.List(), alternative.List()),
		) > 0 {
			secondBest = alternative
		}
	}
	return secondBest
}

// describeRankDifference returns a verb phrase that names the first criterion on which other ranks below selected.
func (a *Allocator) describeRankDifference(
	request Request, candidates Candidates, selected, other topology.GPUSet,
) string {
	selectedScore, otherScore := a.ComputeScore(selected), a.ComputeScore(other)
	isNUMAFirst := getSortOrder(request)&orderNUMAFirst != 0
	hasEqualBottleneck := otherScore.BottleneckLink == selectedScore.BottleneckLink
	hasLowerNICLinkSum := otherScore.NICLinkSum < selectedScore.NICLinkSum
	switch {
	case otherScore.NUMANodeCount > selectedScore.NUMANodeCount && (isNUMAFirst || hasEqualBottleneck):
		return "spans " + formatCount(int(otherScore.NUMANodeCount), "NUMA node")
	case otherScore.BottleneckLink < selectedScore.BottleneckLink:
		return "has bottleneck link " + otherScore.BottleneckLink.String()
	case request.NIC != NICNone && (otherScore.WorstNICLink < selectedScore.WorstNICLink || hasLowerNICLinkSum):
		return "is farther from its NICs"
	case otherScore.NVLinkCount < selectedScore.NVLinkCount || otherScore.LinkClassSum < selectedScore.LinkClassSum:
		return "has lower total link bandwidth"
	case candidates.sumTieBreakScores(other) < candidates.sumTieBreakScores(selected):
		return "has equal connectivity but a lower tie-break score"
	case a.computeTieBreak(request, &candidates, selected) == a.computeTieBreak(request, &candidates, other):
		if hasLowerNICLinkSum {
			return "has equal connectivity but is farther from the NICs"
		}
		return "has an equal score but higher GPU indexes"
	case request.Spread:
		return "has equal connectivity but is closer to allocated GPUs"
	}
	return "has equal connectivity but would fragment the free GPUs more"
}

// formatCount returns count and noun, which is pluralized unless count is 1.
func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
