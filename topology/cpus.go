package topology

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// maxCPUCount is the maximum number of CPUs that Linux supports.
const maxCPUCount = 8192

var commaPattern = regexp.MustCompile(`\s*,\s*`)

// CPUs is a set of logical CPUs that is serialized in the kernel's list format.
type CPUs struct{ cpuset.CPUSet }

// ParseCPUs parses a list in the kernel's format, such as "0-31,64-95". It allows whitespace around commas.
func ParseCPUs(text string) (CPUs, error) {
	list := strings.TrimSpace(commaPattern.ReplaceAllString(text, ","))
	if err := checkCPUListSize(list); err != nil {
		return CPUs{}, err
	}
	cpus, err := cpuset.Parse(list)
	if err != nil {
		return CPUs{}, fmt.Errorf("invalid list %.40q: expected IDs and ranges such as 0-31,64-95", list)
	}
	return CPUs{cpus}, nil
}

// checkCPUListSize rejects a list whose IDs or total length exceed maxCPUCount. cpuset.Parse expands
// every range, so an untrusted list such as "0-4000000000" would otherwise exhaust memory.
func checkCPUListSize(list string) error {
	cpuCount := 0
	for item := range strings.SplitSeq(list, ",") {
		firstText, lastText, isRange := strings.Cut(item, "-")
		firstID, _ := strconv.Atoi(firstText)
		lastID := firstID
		if isRange {
			lastID, _ = strconv.Atoi(lastText)
		}
		cpuCount += max(0, lastID-firstID) + 1
		if lastID >= maxCPUCount || cpuCount > maxCPUCount {
			return fmt.Errorf("list %.40q exceeds the limit of %d IDs", list, maxCPUCount)
		}
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (c CPUs) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CPUs) UnmarshalText(text []byte) error {
	cpus, err := ParseCPUs(string(text))
	if err != nil {
		return err
	}
	*c = cpus
	return nil
}

// CPUTopology groups the CPUs of a machine by NUMA node, core and L3 cache.
type CPUTopology struct {
	// NUMANodes lists the NUMA nodes that have CPUs.
	NUMANodes []NUMANode
	// Cores lists the hardware threads of each core. It is empty if they are unknown.
	Cores []CPUs
	// Caches lists the CPUs that share each L3 cache. It is empty if they are unknown.
	Caches []CPUs
}

// NUMANode describes the CPUs and memory of one NUMA node.
type NUMANode struct {
	ID   int
	CPUs CPUs
	// MemoryMiB is 0 if memory cannot be bound to the node.
	MemoryMiB int
	// Distances lists the firmware-reported distance to each element of CPUTopology.NUMANodes.
	Distances []int
}

// GetNUMANode returns the NUMA node with nodeID. If there is none, it returns an empty node whose ID is UnknownNUMA.
func (c CPUTopology) GetNUMANode(nodeID int) NUMANode {
	for _, node := range c.NUMANodes {
		if node.ID == nodeID {
			return node
		}
	}
	return NUMANode{ID: UnknownNUMA}
}

// AllCPUs returns the union of the CPUs of every NUMA node and the local CPUs of every GPU.
func (m *Machine) AllCPUs() cpuset.CPUSet {
	var cpuSets []cpuset.CPUSet
	for _, node := range m.NUMANodes {
		cpuSets = append(cpuSets, node.CPUs.CPUSet)
	}
	for _, gpu := range m.GPUs {
		cpuSets = append(cpuSets, gpu.CPUs.CPUSet)
	}
	return cpuset.New().Union(cpuSets...)
}

// InferNUMANodes populates NUMANodes from the NUMANodeID and CPUs fields of the GPUs,
// for a machine description that does not list NUMA nodes.
func (m *Machine) InferNUMANodes() {
	for _, nodeID := range m.ListNUMANodeIDs(m.AllGPUs()) {
		node := NUMANode{ID: nodeID}
		for _, gpu := range m.GPUs {
			if gpu.NUMANodeID == nodeID {
				node.CPUs.CPUSet = node.CPUs.Union(gpu.CPUs.CPUSet)
			}
		}
		m.NUMANodes = append(m.NUMANodes, node)
	}
}
