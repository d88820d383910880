// Package cpualloc selects the CPUs that are local to a set of GPUs.
package cpualloc

import (
	"cmp"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Allocator selects CPUs on one machine.
type Allocator struct {
	machine *topology.Machine
	allCPUs cpuset.CPUSet
	// coresByCache has the cores of each L3 cache. Index 0 has the cores whose cache is unknown.
	coresByCache   [][]core
	localityGroups []localityGroup
}

// core has the logical CPUs (hardware threads) of one physical core.
type core []int

// localityGroup is a set of GPUs that have the same local CPUs.
type localityGroup struct {
	gpus topology.GPUSet
	cpus cpuset.CPUSet
}

// New returns an allocator for machine. A CPU that is not in machine.Cores is treated as a single-threaded core.
func New(machine *topology.Machine) *Allocator {
	allCPUs := machine.AllCPUs()
	return &Allocator{
		machine:        machine,
		allCPUs:        allCPUs,
		coresByCache:   groupCoresByCache(machine, allCPUs),
		localityGroups: buildLocalityGroups(machine),
	}
}

// groupCoresByCache partitions cpus into cores, and returns the value of Allocator.coresByCache.
func groupCoresByCache(machine *topology.Machine, cpus cpuset.CPUSet) [][]core {
	coresByCache := make([][]core, len(machine.Caches)+1)
	coreIDs := mapCPUsToGroupIDs(machine.Cores)
	cacheIDs := mapCPUsToGroupIDs(machine.Caches)
	visited := map[int]bool{}
	for _, cpu := range cpus.List() {
		threads := core{cpu}
		if coreID := coreIDs[cpu]; coreID > 0 {
			threads = machine.Cores[coreID-1].List()
		}
		threads = slices.DeleteFunc(threads, func(thread int) bool { return visited[thread] })
		if len(threads) > 0 {
			coresByCache[cacheIDs[cpu]] = append(coresByCache[cacheIDs[cpu]], threads)
		}
		for _, thread := range threads {
			visited[thread] = true
		}
	}
	return coresByCache
}

// mapCPUsToGroupIDs maps each CPU to its 1-based index in groups, so that a CPU in no group has the ID 0.
func mapCPUsToGroupIDs(groups []topology.CPUs) map[int]int {
	groupIDs := map[int]int{}
	for i, group := range groups {
		for _, cpu := range group.UnsortedList() {
			groupIDs[cpu] = i + 1
		}
	}
	return groupIDs
}

// buildLocalityGroups groups the GPUs of machine by their local CPUs. It omits GPUs whose local CPUs are unknown.
func buildLocalityGroups(machine *topology.Machine) []localityGroup {
	var groups []localityGroup
	for gpuIndex, gpu := range machine.GPUs {
		localCPUs := gpu.CPUs.CPUSet
		groupIndex := slices.IndexFunc(groups, func(group localityGroup) bool { return group.cpus.Equals(localCPUs) })
		if groupIndex >= 0 {
			groups[groupIndex].gpus = groups[groupIndex].gpus.With(gpuIndex)
		} else if !localCPUs.IsEmpty() {
			groups = append(groups, localityGroup{gpus: topology.NewGPUSet(gpuIndex), cpus: localCPUs})
		}
	}
	// Sorting by CPU makes the rounding in SelectExclusiveCPUs independent of the order of the GPU indexes.
	slices.SortFunc(groups, func(left, right localityGroup) int {
		return slices.Compare(left.cpus.List(), right.cpus.List())
	})
	return groups
}

// AllCPUs returns all CPUs of the machine.
func (a *Allocator) AllCPUs() cpuset.CPUSet { return a.allCPUs }

// GetLocalCPUs returns the CPUs that are local to any of gpus, or the empty set if their locality is unknown.
func (a *Allocator) GetLocalCPUs(gpus topology.GPUSet) cpuset.CPUSet {
	var localCPUs cpuset.CPUSet
	for _, group := range a.localityGroups {
		if group.gpus&gpus == 0 {
			continue
		}
		if localCPUs.IsEmpty() {
			localCPUs = group.cpus // avoids the copy that Union makes
		} else {
			localCPUs = localCPUs.Union(group.cpus)
		}
	}
	return localCPUs
}

// SelectExclusiveCPUs returns cpuCount CPUs of freeCPUs, or the empty set if too few are free. It distributes them
// over the NUMA nodes of gpus in proportion to each node's GPU count, and takes any remainder from the nearest other
// nodes. It prefers previousCPUs, so that resizing a container migrates as few threads as possible.
func (a *Allocator) SelectExclusiveCPUs(
	gpus topology.GPUSet, cpuCount int, freeCPUs, previousCPUs cpuset.CPUSet,
) cpuset.CPUSet {
	freeCPUs = freeCPUs.Intersection(a.allCPUs)
	if cpuCount > freeCPUs.Size() {
		return cpuset.New()
	}
	selected := previousCPUs.Intersection(freeCPUs)
	if selected.Size() >= cpuCount {
		// The allocation does not grow, so the result is a subset of previousCPUs.
		freeCPUs = selected
		selected = cpuset.New()
	}
	addCPUs := func(source cpuset.CPUSet, maxCount int) {
		count := min(maxCount, cpuCount-selected.Size())
		if count <= 0 {
			return
		}
		isAvailable := func(cpu int) bool {
			return source.Contains(cpu) && freeCPUs.Contains(cpu) && !selected.Contains(cpu)
		}
		selected = selected.Union(a.packCores(isAvailable, count))
	}
	// Each group's quota is rounded to whole cores, unless cpuCount is less than one core per GPU:
	// rounding could then leave a NUMA node without CPUs.
	granularity := a.getThreadsPerCore()
	if cpuCount < granularity*gpus.Len() {
		granularity = 1
	}
	divisor := granularity * gpus.Len()
	var cumulativeGPUCount, previousQuota int
	for _, group := range a.localityGroups {
		gpuCount := (group.gpus & gpus).Len()
		if gpuCount == 0 {
			continue
		}
		cumulativeGPUCount += gpuCount
		cumulativeQuota := (cpuCount*cumulativeGPUCount + divisor/2) / divisor * granularity
		addCPUs(group.cpus, cumulativeQuota-previousQuota-selected.Intersection(group.cpus).Size())
		previousQuota = cumulativeQuota
	}
	if selected.Size() < cpuCount {
		for _, cpus := range a.listCPUSetsByDistance(gpus) {
			addCPUs(cpus, cpuCount)
		}
	}
	return selected
}

// SelectSharedCPUs returns the CPUs of sharedPool that are local to gpus. It adds the pool's CPUs on other NUMA nodes,
// nearest node first, until the result is not empty and has at least minCPUCount CPUs.
func (a *Allocator) SelectSharedCPUs(gpus topology.GPUSet, minCPUCount int, sharedPool cpuset.CPUSet) cpuset.CPUSet {
	var selected cpuset.CPUSet
	for _, cpus := range a.listCPUSetsByDistance(gpus) {
		selected = selected.Union(cpus.Intersection(sharedPool))
		if selected.Size() >= max(minCPUCount, 1) {
			break
		}
	}
	return selected
}

// listCPUSetsByDistance returns the CPUs that are local to gpus, then the CPUs of each NUMA node by ascending distance
// from gpus, then all CPUs. If the locality of gpus is unknown, it returns only the set of all CPUs.
func (a *Allocator) listCPUSetsByDistance(gpus topology.GPUSet) []cpuset.CPUSet {
	localCPUs := a.GetLocalCPUs(gpus)
	if localCPUs.IsEmpty() {
		return []cpuset.CPUSet{a.allCPUs}
	}
	nodes := a.machine.NUMANodes
	nodeIndexes := make([]int, len(nodes))
	distances := make([]int, len(nodes))
	for i := range nodes {
		nodeIndexes[i] = i
		for gpu := range gpus.All() {
			if gpuNode := a.machine.GetNUMANode(a.machine.GPUs[gpu].NUMANodeID); i < len(gpuNode.Distances) {
				distances[i] += gpuNode.Distances[i]
			}
		}
	}
	slices.SortStableFunc(nodeIndexes, func(i, j int) int { return cmp.Compare(distances[i], distances[j]) })
	cpuSets := []cpuset.CPUSet{localCPUs}
	for _, i := range nodeIndexes {
		cpuSets = append(cpuSets, nodes[i].CPUs.CPUSet)
	}
	return append(cpuSets, a.allCPUs)
}
