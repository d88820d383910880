package topology

import (
	"fmt"
	"slices"
)

const (
	// maxNUMANodeCount is the maximum number of NUMA nodes that Linux supports.
	maxNUMANodeCount = 1024
	// maxNUMANodeCPUCount limits the sum of the CPU counts of all NUMA nodes, which can overlap.
	maxNUMANodeCPUCount = MaxGPUCount * maxCPUCount
)

// savedCPUTopology is the JSON representation of a CPUTopology. Its CPU lists are strings, so that each is validated
// before the next is parsed: the 6 bytes "0-8191" expand to hundreds of kilobytes.
type savedCPUTopology struct {
	NUMANodes []savedNUMANode `json:"numaNodes,omitempty"`
	Cores     []string        `json:"cores,omitempty"`
	Caches    []string        `json:"caches,omitempty"`
}

// savedNUMANode is the JSON representation of a NUMANode.
type savedNUMANode struct {
	ID        int    `json:"id"`
	CPUs      string `json:"cpus"`
	MemoryMiB int    `json:"memoryMiB,omitempty"`
	Distances []int  `json:"distances,omitempty"`
}

func newSavedCPUTopology(cpuTopology CPUTopology) savedCPUTopology {
	saved := savedCPUTopology{Cores: formatCPUGroups(cpuTopology.Cores), Caches: formatCPUGroups(cpuTopology.Caches)}
	for _, node := range cpuTopology.NUMANodes {
		saved.NUMANodes = append(saved.NUMANodes, savedNUMANode{
			ID:        node.ID,
			CPUs:      node.CPUs.String(),
			MemoryMiB: node.MemoryMiB,
			Distances: node.Distances,
		})
	}
	return saved
}

func formatCPUGroups(groups []CPUs) []string {
	var lists []string
	for _, group := range groups {
		lists = append(lists, group.String())
	}
	return lists
}

// decodeCPUTopology converts and validates "numaNodes", "cores" and "caches".
func (s savedCPUTopology) decodeCPUTopology() (CPUTopology, error) {
	nodes, err := decodeNUMANodes(s.NUMANodes)
	if err != nil {
		return CPUTopology{}, err
	}
	cores, err := decodeCPUGroups("cores", s.Cores)
	if err != nil {
		return CPUTopology{}, err
	}
	caches, err := decodeCPUGroups("caches", s.Caches)
	if err != nil {
		return CPUTopology{}, err
	}
	return CPUTopology{NUMANodes: nodes, Cores: cores, Caches: caches}, nil
}

// decodeCPUGroups parses the lists of the array jsonKey. They must be non-empty and disjoint,
// which limits both their count and their total size to maxCPUCount.
func decodeCPUGroups(jsonKey string, lists []string) ([]CPUs, error) {
	var groups []CPUs
	groupIndexByCPU := map[int]int{}
	for i, list := range lists {
		group, err := ParseCPUs(list)
		if err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", jsonKey, i, err)
		}
		if group.IsEmpty() {
			return nil, fmt.Errorf("%s[%d] lists no CPU", jsonKey, i)
		}
		for _, cpu := range group.List() {
			if otherIndex, isListed := groupIndexByCPU[cpu]; isListed {
				return nil, fmt.Errorf("CPU %d is in both %s[%d] and %s[%d]", cpu, jsonKey, otherIndex, jsonKey, i)
			}
			groupIndexByCPU[cpu] = i
		}
		groups = append(groups, group)
	}
	return groups, nil
}

func decodeNUMANodes(savedNodes []savedNUMANode) ([]NUMANode, error) {
	nodeCount := len(savedNodes)
	if nodeCount > maxNUMANodeCount {
		return nil, fmt.Errorf("the description lists %d NUMA nodes, which exceeds the limit of %d",
			nodeCount, maxNUMANodeCount)
	}
	var nodes []NUMANode
	cpuCount := 0
	for i, saved := range savedNodes {
		cpus, err := ParseCPUs(saved.CPUs)
		cpuCount += cpus.Size()
		switch {
		case err != nil:
			return nil, fmt.Errorf("numaNodes[%d].cpus: %w", i, err)
		case cpuCount > maxNUMANodeCPUCount:
			return nil, fmt.Errorf("numaNodes exceeds the limit of %d CPU IDs in total", maxNUMANodeCPUCount)
		case saved.ID < 0:
			return nil, fmt.Errorf("numaNodes[%d].id must not be negative: %d", i, saved.ID)
		case slices.ContainsFunc(nodes, func(other NUMANode) bool { return other.ID == saved.ID }):
			return nil, fmt.Errorf("duplicate NUMA node ID %d", saved.ID)
		case saved.MemoryMiB < 0:
			return nil, fmt.Errorf("numaNodes[%d].memoryMiB must not be negative: %d MiB", i, saved.MemoryMiB)
		case len(saved.Distances) > 0 && len(saved.Distances) != nodeCount:
			return nil, fmt.Errorf("numaNodes[%d] has %d distances for %d NUMA nodes",
				i, len(saved.Distances), nodeCount)
		case len(saved.Distances) > 0 && slices.Min(saved.Distances) < 0:
			return nil, fmt.Errorf("numaNodes[%d] has the negative distance %d", i, slices.Min(saved.Distances))
		}
		nodes = append(nodes, NUMANode{
			ID:        saved.ID,
			CPUs:      cpus,
			MemoryMiB: saved.MemoryMiB,
			Distances: saved.Distances,
		})
	}
	return nodes, nil
}
