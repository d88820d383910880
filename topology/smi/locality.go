package smi

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// localityColumn identifies a column that follows the link columns. The constants
// are in header order, which is also the order in which driver releases added them.
type localityColumn int

const (
	cpuAffinityColumn localityColumn = iota
	numaAffinityColumn
	gpuNUMAIDColumn
)

func (c localityColumn) String() string {
	return [...]string{"CPU Affinity", "NUMA Affinity", "GPU NUMA ID"}[c]
}

// parseGPUs returns one GPU for each of gpuRows, with the CPU and NUMA affinity from its locality columns.
func parseGPUs(gpuRows []matrixRow, columns []localityColumn) ([]topology.GPU, error) {
	var gpus []topology.GPU
	for i, row := range gpuRows {
		values, err := row.extractLocalityValues(columns)
		if err != nil {
			return nil, err
		}
		gpu := topology.GPU{Minor: i, NUMANodeID: topology.UnknownNUMA}
		for columnIndex, column := range columns {
			if err := applyLocalityValue(&gpu, column, values[columnIndex]); err != nil {
				return nil, row.formatError("%s of %s: %w", column, row.label(), err)
			}
		}
		gpus = append(gpus, gpu)
	}
	if err := checkCPULists(gpuRows, gpus); err != nil {
		return nil, err
	}
	if !slices.Contains(columns, numaAffinityColumn) {
		inferNUMANodeIDs(gpus)
	}
	return gpus, nil
}

// applyLocalityValue parses the value of column and sets the corresponding fields of gpu.
func applyLocalityValue(gpu *topology.GPU, column localityColumn, value string) error {
	isUnknown := value == "" || strings.EqualFold(value, "N/A") || (value == "-1" && column != cpuAffinityColumn)
	if isUnknown {
		return nil
	}
	// NUMA node lists have the same syntax as CPU lists.
	ids, err := topology.ParseCPUs(value)
	if err != nil {
		return err
	}
	switch column {
	case cpuAffinityColumn:
		gpu.CPUs = ids
	case numaAffinityColumn:
		// A range such as "0-1" or "0,1" does not identify one NUMA node. On Grace, a list such
		// as "0,4-11" has the node of the CPUs first, followed by the nodes of the GPU's memory.
		firstItem, _, hasMemoryNodes := strings.Cut(value, ",")
		nodeID, err := strconv.Atoi(firstItem)
		if err == nil && !slices.Equal(ids.List(), []int{nodeID, nodeID + 1}) {
			gpu.NUMANodeID = nodeID
			gpu.MemoryIsNUMA = hasMemoryNodes
		}
	case gpuNUMAIDColumn:
		gpu.MemoryIsNUMA = true
	}
	return nil
}

// extractLocalityValues returns the row's value for each of columns.
func (r matrixRow) extractLocalityValues(columns []localityColumn) ([]string, error) {
	var values []string
	cells := r.cells[1+len(r.links):]
	for i := range cells {
		// A space after a comma, as in "0-31, 64-95", splits one value into two cells.
		if i > 0 && strings.HasSuffix(cells[i-1].text, ",") {
			values[len(values)-1] += cells[i].text
		} else {
			values = append(values, cells[i].text)
		}
	}
	// nvidia-smi prints an empty CPU Affinity cell if its cpuset contains none of the GPU's local CPUs.
	// Only the spacing shows this. A first value that has a hyphen is assumed to be a CPU range.
	if len(values) > 0 && len(values) == len(columns)-1 && columns[0] == cpuAffinityColumn &&
		r.hasEmptyCellAfterLinks() && !strings.Contains(values[0], "-") {
		values = slices.Insert(values, 0, "")
	}
	if len(values) != len(columns) {
		return nil, r.formatError(
			"%s has %d values after its links (%.60q), but the header has %d columns %v: write N/A in each empty cell",
			r.label(), len(values), strings.Join(values, " "), len(columns), columns)
	}
	return values, nil
}

// hasEmptyCellAfterLinks reports whether the distance from the last link cell to the
// next cell exceeds 1.5 column widths. The row must have a cell after its links.
func (r matrixRow) hasEmptyCellAfterLinks() bool {
	lastLinkIndex := len(r.links)
	lastLinkColumn := r.cells[lastLinkIndex].startColumn
	columnWidth := lastLinkColumn - r.cells[lastLinkIndex-1].startColumn
	distance := r.cells[lastLinkIndex+1].startColumn - lastLinkColumn
	return 2*distance > 3*columnWidth
}

// checkCPULists detects a truncated CPU list: one that overlaps,
// but does not equal, the list of another GPU on the same NUMA node.
func checkCPULists(gpuRows []matrixRow, gpus []topology.GPU) error {
	for gpuIndex, gpu := range gpus {
		for peerIndex, peer := range gpus[:gpuIndex] {
			if gpu.NUMANodeID != peer.NUMANodeID || gpu.CPUs.Equals(peer.CPUs.CPUSet) {
				continue
			}
			if !gpu.CPUs.Intersection(peer.CPUs.CPUSet).IsEmpty() {
				return gpuRows[gpuIndex].formatError(
					"the CPUs of GPU%d (%s) overlap those of GPU%d (%s) but differ: one list is truncated or corrupt",
					gpuIndex, gpu.CPUs, peerIndex, peer.CPUs)
			}
		}
	}
	return nil
}

// inferNUMANodeIDs assigns one NUMA node ID to each distinct CPU list of gpus, in the order of their lowest CPU IDs.
func inferNUMANodeIDs(gpus []topology.GPU) {
	var lowestCPUIDs []int
	for _, gpu := range gpus {
		if !gpu.CPUs.IsEmpty() {
			lowestCPUIDs = append(lowestCPUIDs, gpu.CPUs.List()[0])
		}
	}
	slices.Sort(lowestCPUIDs)
	lowestCPUIDs = slices.Compact(lowestCPUIDs)
	for i, gpu := range gpus {
		if !gpu.CPUs.IsEmpty() {
			gpus[i].NUMANodeID = slices.Index(lowestCPUIDs, gpu.CPUs.List()[0])
		}
	}
}
