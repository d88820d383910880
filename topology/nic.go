package topology

import (
	"cmp"
	"path"
	"regexp"
	"slices"
)

var deviceNamePattern = regexp.MustCompile(`^[A-Za-z][\w.:-]*$`)

// NIC is one RDMA device.
type NIC struct {
	Name string `json:"name"`
	// Verbs is the name of the NIC's device node in /dev/infiniband, such as uverbs0.
	// Its number can differ from the number in Name.
	Verbs string `json:"verbs,omitempty"`
}

// DeviceNode returns the path of the NIC's uverbs character device.
func (n NIC) DeviceNode() string { return "/dev/infiniband/" + n.Verbs }

// IsDeviceName reports whether name has the syntax of a kernel device name.
func IsDeviceName(name string) bool { return deviceNamePattern.MatchString(name) }

// GetNearestNICLink returns the link class from a GPU to its nearest NIC, or Self if the machine has no NIC.
func (m *Machine) GetNearestNICLink(gpuIndex int) Link {
	if len(m.NICs) == 0 {
		return Self
	}
	return slices.Max(m.NICLinks[gpuIndex])
}

// GetNearNICThreshold returns the minimum link class at which a GPU is near a NIC: PXB (a shared
// PCIe switch), or NODE (the same NUMA node) if no GPU of the machine shares a switch with a NIC.
func (m *Machine) GetNearNICThreshold() Link {
	for i := range m.GPUs {
		if m.GetNearestNICLink(i) >= PXB {
			return PXB
		}
	}
	return NODE
}

// FindGPUsNearNIC returns the GPUs whose link class to a NIC is at least GetNearNICThreshold.
func (m *Machine) FindGPUsNearNIC() GPUSet {
	var gpus GPUSet
	threshold := m.GetNearNICThreshold()
	for i := range m.GPUs {
		if m.GetNearestNICLink(i) >= threshold {
			gpus = gpus.With(i)
		}
	}
	return gpus
}

// PairNICs returns one NIC index for each member of gpus, in GPU index order. Of a GPU's nearest NICs, it
// selects the one that is assigned to the fewest other members. Remaining ties follow the assignment for
// all GPUs of the machine, so that separate pods also use different NICs.
func (m *Machine) PairNICs(gpus GPUSet) []int {
	if len(m.NICs) == 0 {
		return nil
	}
	defaultNICByGPU := m.assignNICs(m.AllGPUs(), nil)
	nicByGPU := m.assignNICs(gpus, defaultNICByGPU)
	nicIndexes := make([]int, 0, gpus.Len())
	for gpuIndex := range gpus.All() {
		nicIndexes = append(nicIndexes, nicByGPU[gpuIndex])
	}
	return nicIndexes
}

// assignNICs returns a slice that maps the index of each member of gpus to the index of its least
// used nearest NIC. If defaultNICByGPU is not nil, it maps a GPU index to the NIC that is selected on a tie.
func (m *Machine) assignNICs(gpus GPUSet, defaultNICByGPU []int) []int {
	nicByGPU := make([]int, len(m.GPUs))
	gpuCountByNIC := make([]int, len(m.NICs))
	gpuIndexes := gpus.List()
	// A GPU with a faster link to its nearest NIC has fewer candidate NICs, so it is assigned first.
	slices.SortStableFunc(gpuIndexes, func(left, right int) int {
		return cmp.Compare(m.GetNearestNICLink(right), m.GetNearestNICLink(left))
	})
	for _, gpuIndex := range gpuIndexes {
		nearestLink := m.GetNearestNICLink(gpuIndex)
		bestNICIndex := -1
		if defaultNICByGPU != nil {
			bestNICIndex = defaultNICByGPU[gpuIndex]
		}
		for nicIndex, link := range m.NICLinks[gpuIndex] {
			if link == nearestLink && (bestNICIndex < 0 || gpuCountByNIC[nicIndex] < gpuCountByNIC[bestNICIndex]) {
				bestNICIndex = nicIndex
			}
		}
		nicByGPU[gpuIndex] = bestNICIndex
		gpuCountByNIC[bestNICIndex]++
	}
	return nicByGPU
}

// ListNICNames returns the distinct names of the NICs that PairNICs assigns to gpus.
func (m *Machine) ListNICNames(gpus GPUSet) []string {
	names := []string{}
	for _, nicIndex := range m.PairNICs(gpus) {
		if name := m.NICs[nicIndex].Name; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// WithNICs returns a copy that has only the NICs whose name matches one of patterns, in path.Match syntax.
func (m *Machine) WithNICs(patterns []string) *Machine {
	filtered := m.Clone()
	for nicIndex, nic := range slices.Backward(m.NICs) {
		if hasMatchingPattern(patterns, nic.Name) {
			continue
		}
		filtered.NICs = slices.Delete(filtered.NICs, nicIndex, nicIndex+1)
		for gpuIndex, links := range filtered.NICLinks {
			filtered.NICLinks[gpuIndex] = slices.Delete(links, nicIndex, nicIndex+1)
		}
	}
	return filtered
}

// hasMatchingPattern reports whether one of patterns matches name. A malformed pattern matches no name.
func hasMatchingPattern(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		isMatch, _ := path.Match(pattern, name)
		return isMatch
	})
}
