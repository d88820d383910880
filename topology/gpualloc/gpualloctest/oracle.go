// Package gpualloctest provides a brute-force test oracle for gpualloc, and generators of random inputs.
// It shares no logic with gpualloc, so that a bug in the search cannot also affect the expected results.
package gpualloctest

import (
	"slices"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Oracle ranks sets by bottleneck link, NUMA node count, NIC distance and total link bandwidth
// (criteria 1 to 4 of gpualloc). It computes each metric directly from its definition.
type Oracle struct {
	machine      *topology.Machine
	metricsCache map[topology.GPUSet]*setMetrics
}

// setMetrics has the counterparts of the fields of gpualloc.Score, and the results of the strict constraints.
type setMetrics struct {
	bottleneckLink    topology.Link
	numaNodeCount     int
	worstNICLink      int
	nicLinkSum        int
	nvlinkCount       int
	linkClassSum      int
	isNVLinkConnected bool
	isSingleNUMANode  bool
	hasLocalNICs      bool
}

// NewOracle returns an oracle for machine. It is not safe for concurrent use.
func NewOracle(machine *topology.Machine) *Oracle {
	return &Oracle{machine: machine, metricsCache: map[topology.GPUSet]*setMetrics{}}
}

// ComputeBottleneckLink returns the slowest link of the best ring through gpus.
func (o *Oracle) ComputeBottleneckLink(gpus topology.GPUSet) topology.Link {
	return o.getMetrics(gpus).bottleneckLink
}

// CountNUMANodes returns the number of NUMA nodes of gpus. Each GPU on an unknown node counts as a separate node.
func (o *Oracle) CountNUMANodes(gpus topology.GPUSet) int { return o.getMetrics(gpus).numaNodeCount }

// FindBestSet enumerates the subsets of candidates.Eligible and returns the highest-ranked one that satisfies
// request, or the empty set if there is none.
func (o *Oracle) FindBestSet(request gpualloc.Request, candidates gpualloc.Candidates) topology.GPUSet {
	var best topology.GPUSet
	for subset := candidates.Eligible; subset != 0; subset = (subset - 1) & candidates.Eligible {
		if !candidates.Required.IsSubsetOf(subset) || !o.IsAllowed(request, subset) {
			continue
		}
		if best == 0 || !o.IsAtLeastAsGood(request, best, subset) {
			best = subset
		}
	}
	return best
}

// IsAllowed reports whether gpus has request.GPUCount GPUs and satisfies every strict constraint of request.
func (o *Oracle) IsAllowed(request gpualloc.Request, gpus topology.GPUSet) bool {
	if gpus.Len() != request.GPUCount {
		return false
	}
	metrics := o.getMetrics(gpus)
	return (request.Mode != gpualloc.ModeLinkStrict || metrics.isNVLinkConnected) &&
		(request.Mode != gpualloc.ModeNUMAStrict || metrics.isSingleNUMANode) &&
		(request.NIC != gpualloc.NICNearStrict || metrics.hasLocalNICs)
}

// IsAtLeastAsGood reports whether actual satisfies request and ranks no lower than expected, or both are empty.
func (o *Oracle) IsAtLeastAsGood(request gpualloc.Request, actual, expected topology.GPUSet) bool {
	if actual == 0 || expected == 0 {
		return actual == expected
	}
	return o.IsAllowed(request, actual) &&
		slices.Compare(o.ComputeRanks(request, actual), o.ComputeRanks(request, expected)) >= 0
}

// ComputeRanks returns the value of each ranking criterion for gpus, most significant first; higher is better.
func (o *Oracle) ComputeRanks(request gpualloc.Request, gpus topology.GPUSet) []int {
	metrics := o.getMetrics(gpus)
	ranks := []int{int(metrics.bottleneckLink), -metrics.numaNodeCount}
	if request.Mode == gpualloc.ModeNUMA || request.Mode == gpualloc.ModeNUMAStrict {
		slices.Reverse(ranks)
	}
	if request.NIC != gpualloc.NICNone {
		ranks = append(ranks, metrics.worstNICLink, metrics.nicLinkSum)
	}
	return append(ranks, metrics.nvlinkCount, metrics.linkClassSum)
}

func (o *Oracle) getMetrics(gpus topology.GPUSet) *setMetrics {
	metrics := o.metricsCache[gpus]
	if metrics == nil {
		metrics = o.computeMetrics(gpus)
		o.metricsCache[gpus] = metrics
	}
	return metrics
}

func (o *Oracle) computeMetrics(gpus topology.GPUSet) *setMetrics {
	metrics := &setMetrics{
		bottleneckLink:    o.searchRings(gpus),
		worstNICLink:      int(topology.Board),
		isNVLinkConnected: o.isNVLinkConnected(gpus),
		hasLocalNICs:      true,
	}
	localNICThreshold := topology.NODE
	isPCIeSwitchLink := func(link topology.Link) bool { return link >= topology.PXB }
	if slices.ContainsFunc(slices.Concat(o.machine.NICLinks...), isPCIeSwitchLink) {
		localNICThreshold = topology.PXB
	}
	indexes := gpus.List()
	numaNodes := map[int]bool{}
	for i, gpu := range indexes {
		nodeID := o.machine.GPUs[gpu].NUMANodeID
		if nodeID < 0 {
			nodeID = -1 - gpu // a unique ID for each GPU on an unknown node
		}
		numaNodes[nodeID] = true
		nicLink := slices.Max(append([]topology.Link{topology.Self}, o.machine.NICLinks[gpu]...))
		metrics.worstNICLink = min(metrics.worstNICLink, int(nicLink))
		metrics.nicLinkSum += int(nicLink)
		metrics.hasLocalNICs = metrics.hasLocalNICs && nicLink >= localNICThreshold
		for _, peer := range indexes[:i] {
			path := o.machine.Paths[gpu][peer]
			metrics.nvlinkCount += path.NVLinkCount
			metrics.linkClassSum += int(path.EffectiveLink())
		}
	}
	metrics.numaNodeCount = len(numaNodes)
	metrics.isSingleNUMANode = len(numaNodes) == 1 && o.machine.GPUs[indexes[0]].NUMANodeID >= 0
	return metrics
}

// searchRings returns the fastest bottleneck link among all rings through gpus. It enumerates the permutations
// depth first, and prunes a prefix whose bottleneck link is no faster than that of the best complete ring.
func (o *Oracle) searchRings(gpus topology.GPUSet) topology.Link {
	if gpus.Len() < 2 {
		return topology.Self
	}
	var best topology.Link
	var extendPath func(current int, unvisited topology.GPUSet, bottleneck topology.Link)
	extendPath = func(current int, unvisited topology.GPUSet, bottleneck topology.Link) {
		if unvisited == 0 {
			best = max(best, min(bottleneck, o.machine.Paths[current][gpus.Lowest()].EffectiveLink()))
		}
		for next := range unvisited.All() {
			if link := min(bottleneck, o.machine.Paths[current][next].EffectiveLink()); link > best {
				extendPath(next, unvisited&^topology.NewGPUSet(next), link)
			}
		}
	}
	extendPath(gpus.Lowest(), gpus.WithoutLowest(), ^topology.Link(0))
	return best
}

// isNVLinkConnected reports whether gpus is a connected subgraph of the NVLink graph.
// For a single GPU, it reports whether that GPU has an NVLink peer.
func (o *Oracle) isNVLinkConnected(gpus topology.GPUSet) bool {
	hasNVLink := func(path topology.Path) bool { return path.NVLinkCount > 0 }
	if gpus.Len() == 1 {
		return slices.ContainsFunc(o.machine.Paths[gpus.Lowest()], hasNVLink)
	}
	visited := []int{gpus.Lowest()}
	for i := 0; i < len(visited); i++ {
		for gpu := range gpus.All() {
			if hasNVLink(o.machine.Paths[visited[i]][gpu]) && !slices.Contains(visited, gpu) {
				visited = append(visited, gpu)
			}
		}
	}
	return len(visited) == gpus.Len()
}
