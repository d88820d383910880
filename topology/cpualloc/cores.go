package cpualloc

import (
	"slices"

	"k8s.io/utils/cpuset"
)

// getThreadsPerCore returns the thread count of the machine's first core, or 1 if its cores are unknown.
func (a *Allocator) getThreadsPerCore() int {
	if len(a.machine.Cores) == 0 {
		return 1
	}
	return max(1, a.machine.Cores[0].Size())
}

// packCores returns up to cpuCount CPUs for which isFree is true. It selects whole cores in as few L3 caches as
// possible. For a remainder of less than one core, it prefers threads of partially allocated cores.
func (a *Allocator) packCores(isFree func(cpu int) bool, cpuCount int) cpuset.CPUSet {
	// wholeCoreCPUs has, for each L3 cache, the threads of the cores that are completely free.
	var wholeCoreCPUs [][]int
	var partialCoreCPUs []int
	for _, cores := range a.coresByCache {
		var cacheCPUs []int
		for _, threads := range cores {
			freeThreads := slices.DeleteFunc(slices.Clone(threads), func(cpu int) bool { return !isFree(cpu) })
			if len(freeThreads) == len(threads) {
				cacheCPUs = append(cacheCPUs, freeThreads...)
			} else {
				partialCoreCPUs = append(partialCoreCPUs, freeThreads...)
			}
		}
		if len(cacheCPUs) > 0 {
			wholeCoreCPUs = append(wholeCoreCPUs, cacheCPUs)
		}
	}
	remainderCount := min(len(partialCoreCPUs), cpuCount%a.getThreadsPerCore())
	selected := slices.Clone(partialCoreCPUs[:remainderCount])
	partialCoreCPUs = partialCoreCPUs[remainderCount:]
	slices.SortStableFunc(wholeCoreCPUs, func(left, right []int) int { return len(left) - len(right) })
	for len(selected) < cpuCount && len(wholeCoreCPUs) > 0 {
		// Best fit: use the smallest cache that has all the missing CPUs, or the largest cache if none does.
		count := min(cpuCount-len(selected), len(wholeCoreCPUs[len(wholeCoreCPUs)-1]))
		cacheIndex := slices.IndexFunc(wholeCoreCPUs, func(cpus []int) bool { return len(cpus) >= count })
		selected = append(selected, wholeCoreCPUs[cacheIndex][:count]...)
		wholeCoreCPUs = slices.Delete(wholeCoreCPUs, cacheIndex, cacheIndex+1)
	}
	fallbackCount := min(len(partialCoreCPUs), cpuCount-len(selected))
	selected = append(selected, partialCoreCPUs[:fallbackCount]...)
	return cpuset.New(selected...)
}
