package gpualloc

import "github.com/gpu-affinity/gpu-affinity/topology"

// searchGreedy builds one set from each eligible GPU and returns the highest-ranked one. It takes O(n³) time for
// n GPUs. If candidates.Required is empty, it finds a set that satisfies request whenever one exists.
func (a *Allocator) searchGreedy(request Request, candidates Candidates) topology.GPUSet {
	var best topology.GPUSet
	for seed := range candidates.Eligible.All() {
		group := a.findGroup(request.Mode, seed, candidates.Eligible)
		gpus := a.expandSet(candidates.Required.With(seed), group, request)
		if gpus.Len() != request.GPUCount || gpus == best || !a.SatisfiesMode(request.Mode, gpus) {
			continue
		}
		if best == 0 || a.compareSets(request, &candidates, gpus, best) > 0 {
			best = gpus
		}
	}
	return best
}

// computeCutWeight returns the sum of the link classes between selected and remaining. It approximates
// fragmentation (criterion 5): a selection with a lower cut weight leaves more well-connected sets free.
func (a *Allocator) computeCutWeight(selected, remaining topology.GPUSet) int64 {
	var weight int64
	for gpu := range selected.All() {
		for peer := range remaining.All() {
			weight += int64(a.links[gpu][peer])
		}
	}
	return weight
}

// expandSet starts with initial, and repeatedly adds the GPU of eligible that has the highest marginal score,
// until the set has request.GPUCount GPUs or eligible is exhausted.
func (a *Allocator) expandSet(initial, eligible topology.GPUSet, request Request) topology.GPUSet {
	var selected topology.GPUSet
	// marginalScores has the contribution that each GPU would make to the score of selected.
	// Its fastest link to a selected GPU approximates the bottleneck link.
	var marginalScores [topology.MaxGPUCount]Score
	addGPU := func(gpu int) {
		selected = selected.With(gpu)
		for peer := range (eligible &^ selected).All() {
			link := a.links[gpu][peer]
			score := &marginalScores[peer]
			score.BottleneckLink = max(score.BottleneckLink, link)
			score.WorstNICLink = a.nicLinks[peer]
			score.NVLinkCount += uint32(link.NVLinkCount())
			score.LinkClassSum += uint32(link)
			score.NUMANodeCount = 1
			if selected&a.numaPeers[peer] != 0 {
				score.NUMANodeCount = 0
			}
		}
	}
	for gpu := range initial.All() {
		addGPU(gpu)
	}
	order := getSortOrder(request)
	for selected.Len() < request.GPUCount && eligible&^selected != 0 {
		var bestGPU int
		var bestKey uint64
		for gpu := range (eligible &^ selected).All() {
			if key := marginalScores[gpu].computeSortKey(order); key > bestKey {
				bestGPU = gpu
				bestKey = key
			}
		}
		addGPU(bestGPU)
	}
	return selected
}

// estimateBottleneckLink returns the bottleneck link of the ring through gpus that the nearest-neighbor heuristic
// builds: each step takes the fastest link to an unvisited GPU.
func (a *Allocator) estimateBottleneckLink(gpus topology.GPUSet) topology.Link {
	if gpus.Len() < 2 {
		return topology.Self
	}
	current := gpus.Lowest()
	unvisited := gpus.WithoutLowest()
	bottleneck := ^topology.Link(0)
	for unvisited != 0 {
		next := unvisited.Lowest()
		for gpu := range unvisited.All() {
			if a.links[current][gpu] > a.links[current][next] {
				next = gpu
			}
		}
		bottleneck = min(bottleneck, a.links[current][next])
		unvisited &^= 1 << next
		current = next
	}
	return min(bottleneck, a.links[current][gpus.Lowest()])
}
