package gpualloc

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	// maxExactGPUCount is the largest GPU count for which New builds a lookupTable, which has an entry per subset.
	maxExactGPUCount = 16
	// counterBitCount is the width of one counter in lookupTable.optimalSetCounts.
	counterBitCount = 4
	// fragmentationBitCount is the width of the counters for the set sizes 16, 8, 4 and 2, plus a sign bit.
	fragmentationBitCount = 4*counterBitCount + 1
)

// lookupTable has the precomputed data of the exact search.
type lookupTable struct {
	// scores is indexed by GPUSet.
	scores []Score
	// optimalSetCounts is indexed by GPUSet. Each element packs the number of disjoint optimal subsets
	// of each power-of-two size, with larger sizes in higher bits.
	optimalSetCounts []uint16
	// rankedSets is indexed by sortOrder and set size. Each function returns the sets from highest to lowest rank,
	// and sorts them on its first call.
	rankedSets [sortOrderCount][maxExactGPUCount + 1]func() []rankedSet
}

// rankedSet is a GPUSet and its tier. Sets in the same tier are equal on criteria 1 to 4.
type rankedSet struct{ gpus, tier uint16 }

func newLookupTable(allocator *Allocator) *lookupTable {
	allGPUs := allocator.machine.AllGPUs()
	table := &lookupTable{scores: make([]Score, allGPUs+1), optimalSetCounts: make([]uint16, allGPUs+1)}
	for gpus := topology.GPUSet(1); gpus <= allGPUs; gpus++ {
		subset := gpus.WithoutLowest()
		table.scores[gpus] = allocator.extendScore(table.scores[subset], subset, gpus.Lowest())
	}
	// Link classes are visited in ascending order, so each set ends with the fastest class that has a ring.
	linkClasses := slices.Concat(allocator.links...)
	slices.Sort(linkClasses)
	for _, linkClass := range slices.Compact(linkClasses) {
		if linkClass != topology.Self {
			table.setBottleneckLinks(allocator.links, linkClass)
		}
	}
	for order := range sortOrderCount {
		for size := 1; size <= allGPUs.Len(); size++ {
			table.rankedSets[order][size] = sync.OnceValue(func() []rankedSet { return table.rankSets(order, size) })
		}
	}
	// Only powers of two are counted, because jobs typically request those sizes. Preserving sets of 3 GPUs
	// as well would fragment pairs, which are requested more often.
	shift := 0
	for size := 2; size <= allGPUs.Len(); size *= 2 {
		for gpus, count := range table.countDisjointOptimalSets(size) {
			table.optimalSetCounts[gpus] |= uint16(count) << shift
		}
		shift += counterBitCount
	}
	return table
}

// setBottleneckLinks sets Score.BottleneckLink to minLink for every set that has a ring (a Hamiltonian cycle)
// in which all links are minLink or faster.
func (t *lookupTable) setBottleneckLinks(links [][]topology.Link, minLink topology.Link) {
	neighbors := make([]topology.GPUSet, len(links))
	for gpu, row := range links {
		for peer, link := range row {
			if link >= minLink {
				neighbors[gpu] = neighbors[gpu].With(peer)
			}
		}
	}
	// pathEnds[gpus] has the GPUs at which a Hamiltonian path through gpus that starts at gpus.Lowest() can end.
	pathEnds := make([]topology.GPUSet, len(t.scores))
	for gpus := topology.GPUSet(1); int(gpus) < len(pathEnds); gpus++ {
		if gpus.WithoutLowest() == 0 {
			pathEnds[gpus] = gpus
		}
		for last := range gpus.WithoutLowest().All() {
			if pathEnds[gpus&^(1<<last)]&neighbors[last] != 0 {
				pathEnds[gpus] = pathEnds[gpus].With(last)
			}
		}
		if pathEnds[gpus]&neighbors[gpus.Lowest()] != 0 {
			t.scores[gpus].BottleneckLink = minLink
		}
	}
}

// rankSets returns all sets of size GPUs, sorted by criteria 1 to 4 and 6 from highest to lowest rank.
func (t *lookupTable) rankSets(order sortOrder, size int) []rankedSet {
	var sets []rankedSet
	for gpus := range t.scores {
		if topology.GPUSet(gpus).Len() == size {
			sets = append(sets, rankedSet{gpus: uint16(gpus)})
		}
	}
	slices.SortFunc(sets, func(left, right rankedSet) int {
		leftScore, rightScore := t.scores[left.gpus], t.scores[right.gpus]
		return cmp.Or(
			cmp.Compare(rightScore.computeSortKey(order), leftScore.computeSortKey(order)),
			cmp.Compare(rightScore.NICLinkSum, leftScore.NICLinkSum),
			cmp.Compare(bits.Reverse16(right.gpus), bits.Reverse16(left.gpus)),
		)
	})
	for i := 1; i < len(sets); i++ {
		sets[i].tier = sets[i-1].tier
		if t.scores[sets[i].gpus].computeSortKey(order) != t.scores[sets[i-1].gpus].computeSortKey(order) {
			sets[i].tier++
		}
	}
	return sets
}

// countDisjointOptimalSets returns, indexed by GPUSet, the maximum number of disjoint optimal subsets of size GPUs.
func (t *lookupTable) countDisjointOptimalSets(size int) []uint8 {
	ranked := t.rankedSets[orderDefault][size]()
	bestScore := t.scores[ranked[0].gpus]
	var optimalSetsByLowestGPU [maxExactGPUCount][]topology.GPUSet
	counts := make([]uint8, len(t.scores))
	for _, entry := range ranked {
		if gpus := topology.GPUSet(entry.gpus); t.scores[gpus].isOptimal(bestScore) {
			optimalSetsByLowestGPU[gpus.Lowest()] = append(optimalSetsByLowestGPU[gpus.Lowest()], gpus)
			counts[gpus] = 1
		}
	}
	for gpus := topology.GPUSet(1); int(gpus) < len(counts); gpus++ {
		if gpus.Len() <= size {
			continue
		}
		// Adding the lowest GPU increases the count by at most 1. It does so if an optimal subset contains that GPU,
		// and the GPUs outside that subset still have countWithoutLowest optimal subsets.
		countWithoutLowest := counts[gpus.WithoutLowest()]
		counts[gpus] = countWithoutLowest
		if int(countWithoutLowest) >= gpus.Len()/size {
			continue
		}
		if slices.ContainsFunc(optimalSetsByLowestGPU[gpus.Lowest()], func(optimal topology.GPUSet) bool {
			return optimal.IsSubsetOf(gpus) && counts[gpus&^optimal] == countWithoutLowest
		}) {
			counts[gpus]++
		}
	}
	return counts
}
