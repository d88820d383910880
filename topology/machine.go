// Package topology models the hardware of one GPU machine as a plain value.
//
// A Machine lists GPUs, RDMA NICs and CPUs, and the Link between each GPU and
// every other device. The subpackages discovery, smi, presets and loader build
// a Machine; gpualloc and cpualloc select devices from it.
package topology

import "slices"

const (
	// MaxGPUCount is the maximum GPU count of a Machine, which is the bit width of a GPUSet.
	MaxGPUCount = 64
	// MaxNICCount is the maximum NIC count of a machine description.
	MaxNICCount = 256
	// UnknownNUMA is the NUMA node ID of a device whose locality is not reported.
	// Two devices with this ID are not treated as being on the same NUMA node.
	UnknownNUMA = -1
	// UnknownMinor is the minor number of a GPU that failed before NVML reported one.
	// It corresponds to no device node.
	UnknownMinor = -1
)

// Machine is the hardware topology of one node. It is read-only once built.
// A GPU index refers to GPUs, and a NIC index to NICs.
type Machine struct {
	Name      string
	Simulated bool
	GPUs      []GPU
	NICs      []NIC
	Paths     [][]Path // [gpuIndex][gpuIndex]
	NICLinks  [][]Link // [gpuIndex][nicIndex]
	CPUTopology
}

// New returns a Machine in which every link is SYS, the slowest class. The caller then sets the known links.
func New(name string, gpus []GPU, nics []NIC) *Machine {
	machine := &Machine{Name: name, GPUs: gpus, NICs: nics}
	for range gpus {
		machine.Paths = append(machine.Paths, slices.Repeat([]Path{{PCIe: SYS}}, len(gpus)))
		machine.NICLinks = append(machine.NICLinks, slices.Repeat([]Link{SYS}, len(nics)))
	}
	return machine
}

// IsSameNUMANode reports whether two GPUs are known to be on the same NUMA node.
func (m *Machine) IsSameNUMANode(gpuIndex, peerIndex int) bool {
	nodeID := m.GPUs[gpuIndex].NUMANodeID
	return nodeID != UnknownNUMA && nodeID == m.GPUs[peerIndex].NUMANodeID
}

// AllGPUs returns every GPU, including unhealthy ones.
func (m *Machine) AllGPUs() GPUSet { return GPUSet(1)<<len(m.GPUs) - 1 }

// FilterGPUs returns the GPUs for which predicate returns true.
func (m *Machine) FilterGPUs(predicate func(GPU) bool) GPUSet {
	var matches GPUSet
	for i, gpu := range m.GPUs {
		if predicate(gpu) {
			matches = matches.With(i)
		}
	}
	return matches
}

// HealthyGPUs returns the GPUs whose Fault is empty.
func (m *Machine) HealthyGPUs() GPUSet {
	return m.FilterGPUs(func(gpu GPU) bool { return gpu.Fault == "" })
}

// FindGPUsByUUID returns the GPUs whose UUID is in uuids. Unknown UUIDs are ignored.
func (m *Machine) FindGPUsByUUID(uuids []string) GPUSet {
	return m.FilterGPUs(func(gpu GPU) bool { return slices.Contains(uuids, gpu.UUID) })
}

// ListUUIDs returns the UUIDs of gpus in index order.
func (m *Machine) ListUUIDs(gpus GPUSet) []string {
	uuids := make([]string, 0, gpus.Len())
	for gpuIndex := range gpus.All() {
		uuids = append(uuids, m.GPUs[gpuIndex].UUID)
	}
	return uuids
}

// ListNUMANodeIDs returns the distinct NUMA node IDs of gpus in ascending order, excluding UnknownNUMA.
func (m *Machine) ListNUMANodeIDs(gpus GPUSet) []int {
	nodeIDs := []int{}
	for gpuIndex := range gpus.All() {
		if nodeID := m.GPUs[gpuIndex].NUMANodeID; nodeID != UnknownNUMA {
			nodeIDs = append(nodeIDs, nodeID)
		}
	}
	slices.Sort(nodeIDs)
	return slices.Compact(nodeIDs)
}

// Clone returns a copy whose GPUs, NICs, Paths and NICLinks may be modified. CPUTopology is shared with m.
func (m *Machine) Clone() *Machine {
	clone := New(m.Name, slices.Clone(m.GPUs), slices.Clone(m.NICs))
	clone.Simulated = m.Simulated
	clone.CPUTopology = m.CPUTopology
	for i := range m.GPUs {
		copy(clone.Paths[i], m.Paths[i])
		copy(clone.NICLinks[i], m.NICLinks[i])
	}
	return clone
}

// WithoutLinks returns a copy in which every GPU-to-GPU path is reset to SYS.
func (m *Machine) WithoutLinks() *Machine {
	clone := m.Clone()
	clone.Paths = New("", m.GPUs, nil).Paths
	return clone
}
