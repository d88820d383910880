// Package gpualloc selects the best-connected set of free GPUs.
//
// Collective operations run over a ring, whose bandwidth is that of its slowest link (the bottleneck link).
// Sets are therefore ranked by these criteria, each of which breaks the ties of the previous one:
//
//  1. the bottleneck link of the best ring through the set;
//  2. the fewest NUMA nodes (ModeNUMA and ModeNUMAStrict put this criterion first);
//  3. if NICs are requested, the worst link from a GPU to its nearest NIC, then the sum of those links;
//  4. total link bandwidth: the NVLink count between members, then the sum of their link classes;
//  5. fragmentation: the most disjoint optimal sets that remain free, larger sizes first;
//  6. NIC distance, then the lowest GPU indexes.
//
// Only criterion 5 depends on which GPUs are free. For machines with up to 16 GPUs, all sets of each size are
// therefore sorted once, and a selection scans that list up to the first tier of equally ranked sets that
// contains an eligible set. Larger machines use a greedy search.
package gpualloc

import (
	"cmp"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Allocator selects GPUs on one machine. It is safe for concurrent use.
type Allocator struct {
	machine *topology.Machine
	// links has the effective link of each pair of GPUs, indexed by GPU and GPU.
	links [][]topology.Link
	// nvlinkPeers has, for each GPU, the GPUs that it reaches by NVLink.
	nvlinkPeers []topology.GPUSet
	// numaPeers has, for each GPU, the other GPUs on its NUMA node.
	numaPeers []topology.GPUSet
	// nicLinks has, for each GPU, the link to its nearest NIC.
	nicLinks    []topology.Link
	gpusNearNIC topology.GPUSet
	// table is nil if the machine has more than maxExactGPUCount GPUs.
	table *lookupTable
}

// New returns an allocator for machine, and precomputes the lookup table of the exact search.
func New(machine *topology.Machine) *Allocator {
	allocator := &Allocator{machine: machine, gpusNearNIC: machine.FindGPUsNearNIC()}
	for gpu := range machine.GPUs {
		links := make([]topology.Link, len(machine.GPUs))
		var numaPeers topology.GPUSet
		for peer := range (machine.AllGPUs() &^ topology.NewGPUSet(gpu)).All() {
			links[peer] = machine.Paths[gpu][peer].EffectiveLink()
			if machine.IsSameNUMANode(gpu, peer) {
				numaPeers = numaPeers.With(peer)
			}
		}
		allocator.links = append(allocator.links, links)
		allocator.nvlinkPeers = append(allocator.nvlinkPeers, machine.GetNVLinkPeers(gpu))
		allocator.numaPeers = append(allocator.numaPeers, numaPeers)
		allocator.nicLinks = append(allocator.nicLinks, machine.GetNearestNICLink(gpu))
	}
	if len(machine.GPUs) <= maxExactGPUCount {
		allocator.table = newLookupTable(allocator)
	}
	return allocator
}

// Machine returns the machine that was passed to New.
func (a *Allocator) Machine() *topology.Machine { return a.machine }

// IsExact reports whether SelectGPUs is guaranteed to return the highest-ranked set.
func (a *Allocator) IsExact() bool { return a.table != nil }

// SelectGPUs returns the highest-ranked set of candidates that satisfies request, or the empty set if there is none.
func (a *Allocator) SelectGPUs(request Request, candidates Candidates) topology.GPUSet {
	candidates.Eligible &= a.machine.AllGPUs()
	if request.NIC == NICNearStrict {
		candidates.Eligible &= a.gpusNearNIC
	}
	if request.GPUCount < 1 || request.GPUCount > candidates.Eligible.Len() ||
		!candidates.Required.IsSubsetOf(candidates.Eligible) {
		return 0
	}
	if a.table == nil {
		return a.searchGreedy(request, candidates)
	}
	var best topology.GPUSet
	var bestTier uint16
	var bestTieBreak int64
	for _, entry := range a.table.rankedSets[getSortOrder(request)][request.GPUCount]() {
		if best != 0 && entry.tier != bestTier {
			break
		}
		gpus := topology.GPUSet(entry.gpus)
		if !gpus.IsSubsetOf(candidates.Eligible) || !candidates.Required.IsSubsetOf(gpus) {
			continue
		}
		// Testing the mode here avoids a call to SatisfiesMode per set for non-strict requests.
		if request.Mode >= ModeLinkStrict && !a.SatisfiesMode(request.Mode, gpus) {
			continue
		}
		if tieBreak := a.computeTieBreak(request, &candidates, gpus); best == 0 || tieBreak > bestTieBreak {
			best = gpus
			bestTier = entry.tier
			bestTieBreak = tieBreak
		}
	}
	return best
}

// computeTieBreak returns a value that orders sets with equal sort keys; higher is better. The sum of
// Candidates.TieBreakScores is in the high bits, and fragmentation (criterion 5) is in the low bits.
func (a *Allocator) computeTieBreak(request Request, candidates *Candidates, gpus topology.GPUSet) int64 {
	remaining := candidates.Free & a.machine.AllGPUs() &^ gpus
	var tieBreak int64
	if a.table != nil {
		tieBreak = int64(a.table.optimalSetCounts[remaining])
	} else {
		tieBreak = -a.computeCutWeight(gpus, remaining)
	}
	if request.Spread {
		tieBreak = -tieBreak
	}
	if candidates.TieBreakScores != nil {
		tieBreak += candidates.sumTieBreakScores(gpus) << fragmentationBitCount
	}
	return tieBreak
}

// compareSets returns a positive value if left ranks above right, a negative value if it ranks below,
// and 0 if only their GPU indexes differ.
func (a *Allocator) compareSets(request Request, candidates *Candidates, left, right topology.GPUSet) int {
	order := getSortOrder(request)
	leftScore, rightScore := a.ComputeScore(left), a.ComputeScore(right)
	return cmp.Or(
		cmp.Compare(leftScore.computeSortKey(order), rightScore.computeSortKey(order)),
		cmp.Compare(a.computeTieBreak(request, candidates, left), a.computeTieBreak(request, candidates, right)),
		cmp.Compare(leftScore.NICLinkSum, rightScore.NICLinkSum),
	)
}

// SatisfiesMode reports whether gpus satisfies the constraint of mode. Only the strict modes have a constraint.
func (a *Allocator) SatisfiesMode(mode Mode, gpus topology.GPUSet) bool {
	return mode < ModeLinkStrict || (gpus != 0 && a.findGroup(mode, gpus.Lowest(), gpus) == gpus)
}

// findGroup returns the GPUs of eligible that mode allows in one set with gpu: its NUMA node for ModeNUMAStrict,
// its NVLink connected component for ModeLinkStrict, and all of them for a non-strict mode.
// It returns the empty set if gpu itself violates the constraint of mode.
func (a *Allocator) findGroup(mode Mode, gpu int, eligible topology.GPUSet) topology.GPUSet {
	group := topology.NewGPUSet(gpu)
	switch {
	case mode == ModeNUMAStrict && a.machine.GPUs[gpu].NUMANodeID != topology.UnknownNUMA:
		return group | a.numaPeers[gpu]&eligible
	case mode == ModeLinkStrict && a.nvlinkPeers[gpu] != 0:
		for frontier := group; frontier != 0; {
			discovered := a.nvlinkPeers[frontier.Lowest()] & eligible &^ group
			group |= discovered
			frontier = frontier.WithoutLowest() | discovered
		}
		return group
	case mode < ModeLinkStrict:
		return eligible
	}
	return 0
}

// FindLargestGroup returns the largest subset of free that satisfies request.Mode and request.NIC.
// It ignores request.GPUCount.
func (a *Allocator) FindLargestGroup(request Request, free topology.GPUSet) topology.GPUSet {
	if request.NIC == NICNearStrict {
		free &= a.gpusNearNIC
	}
	var largest topology.GPUSet
	for gpu := range free.All() {
		if group := a.findGroup(request.Mode, gpu, free); group.Len() > largest.Len() {
			largest = group
		}
	}
	return largest
}

// IsOptimal reports whether the bottleneck link and the NUMA node count of gpus are at least as good as those of
// the set of the same size that SelectGPUs returns when all GPUs are free.
func (a *Allocator) IsOptimal(gpus topology.GPUSet) bool {
	return gpus != 0 && a.ComputeScore(gpus).isOptimal(a.ComputeScore(a.selectOptimalSet(gpus.Len())))
}

// selectOptimalSet returns the set of gpuCount GPUs that a default request receives when all GPUs are free.
func (a *Allocator) selectOptimalSet(gpuCount int) topology.GPUSet {
	return a.SelectGPUs(Request{GPUCount: gpuCount}, NewCandidates(a.machine.AllGPUs()))
}
