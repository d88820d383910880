package gpualloc

import "github.com/gpu-affinity/gpu-affinity/topology"

// Score has the topology metrics of a set of GPUs. It does not depend on which other GPUs are free.
type Score struct {
	// BottleneckLink is the slowest link of the best ring through the set, or topology.Self for a single GPU.
	BottleneckLink topology.Link
	// NUMANodeCount is the number of NUMA nodes. Each GPU with topology.UnknownNUMA counts as a separate node.
	NUMANodeCount uint8
	// WorstNICLink is the slowest link from a GPU of the set to its nearest NIC.
	WorstNICLink topology.Link
	// NICLinkSum is the sum of the link classes from each GPU of the set to its nearest NIC.
	NICLinkSum uint16
	// NVLinkCount and LinkClassSum are sums over all pairs of GPUs in the set.
	NVLinkCount, LinkClassSum uint32
}

// ComputeScore returns the score of gpus. If IsExact is false, BottleneckLink is a greedy estimate,
// which can be slower than that of the best ring.
func (a *Allocator) ComputeScore(gpus topology.GPUSet) Score {
	if a.table != nil {
		return a.table.scores[gpus]
	}
	var score Score
	for remaining := gpus; remaining != 0; remaining = remaining.WithoutLowest() {
		score = a.extendScore(score, remaining.WithoutLowest(), remaining.Lowest())
	}
	score.BottleneckLink = a.estimateBottleneckLink(gpus)
	return score
}

// extendScore returns score plus the contribution of adding gpu to gpus. It does not update BottleneckLink.
func (a *Allocator) extendScore(score Score, gpus topology.GPUSet, gpu int) Score {
	if gpus&a.numaPeers[gpu] == 0 {
		score.NUMANodeCount++
	}
	if gpus == 0 || a.nicLinks[gpu] < score.WorstNICLink {
		score.WorstNICLink = a.nicLinks[gpu]
	}
	score.NICLinkSum += uint16(a.nicLinks[gpu])
	for peer := range gpus.All() {
		score.NVLinkCount += uint32(a.links[gpu][peer].NVLinkCount())
		score.LinkClassSum += uint32(a.links[gpu][peer])
	}
	return score
}

// isOptimal reports whether the score is at least as good as best on criteria 1 and 2.
func (s Score) isOptimal(best Score) bool {
	return s.BottleneckLink >= best.BottleneckLink && s.NUMANodeCount <= best.NUMANodeCount
}

// sortOrder is a bit mask that selects one of the four variants of the ranking criteria.
type sortOrder uint8

const (
	orderDefault sortOrder = 0
	// orderNUMAFirst swaps criteria 1 and 2.
	orderNUMAFirst sortOrder = 1 << 0
	// orderWithNICs enables criterion 3.
	orderWithNICs  sortOrder = 1 << 1
	sortOrderCount sortOrder = 1 << 2
)

func getSortOrder(request Request) sortOrder {
	order := orderDefault
	if request.Mode == ModeNUMA || request.Mode == ModeNUMAStrict {
		order |= orderNUMAFirst
	}
	if request.NIC != NICNone {
		order |= orderWithNICs
	}
	return order
}

// computeSortKey packs criteria 1 to 4 into one integer; higher is better.
func (s Score) computeSortKey(order sortOrder) uint64 {
	primary := uint64(s.BottleneckLink)
	secondary := uint64(topology.MaxGPUCount - s.NUMANodeCount)
	if order&orderNUMAFirst != 0 {
		primary, secondary = secondary, primary
	}
	var nicKey uint64
	if order&orderWithNICs != 0 {
		nicKey = uint64(s.WorstNICLink)<<9 | uint64(s.NICLinkSum)
	}
	return primary<<56 | secondary<<48 | nicKey<<36 | uint64(s.NVLinkCount)<<18 | uint64(s.LinkClassSum)
}
