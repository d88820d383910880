package topology

import "slices"

// Path describes the PCIe and NVLink connections between two GPUs.
type Path struct {
	PCIe        Link
	NVLinkCount int
	// NoP2P is true if peer-to-peer access is unsupported, so that the driver copies data through host memory.
	NoP2P bool
}

// Link returns the link class that nvidia-smi prints for the path.
func (p Path) Link() Link {
	if p.NVLinkCount > 0 {
		return NV(p.NVLinkCount)
	}
	return p.PCIe
}

// EffectiveLink returns the link class that transfers use. Without peer-to-peer access, PCIe
// transfers go through the host bridge even if the GPUs share a switch, so the class is at most PHB.
func (p Path) EffectiveLink() Link {
	if p.NVLinkCount == 0 && p.NoP2P {
		return min(p.PCIe, PHB)
	}
	return p.Link()
}

// SetPath sets the path between two GPUs in both directions.
func (m *Machine) SetPath(gpuIndex, peerIndex int, path Path) {
	m.Paths[gpuIndex][peerIndex] = path
	m.Paths[peerIndex][gpuIndex] = path
}

// InferPath converts the link class that nvidia-smi prints for two GPUs to a Path. An NVLink class omits
// the PCIe class, so the slowest possible one is assumed: NODE within a NUMA node, and SYS otherwise.
func (m *Machine) InferPath(gpuIndex, peerIndex int, link Link) Path {
	switch {
	case link.NVLinkCount() == 0:
		return Path{PCIe: link}
	case m.IsSameNUMANode(gpuIndex, peerIndex):
		return Path{PCIe: NODE, NVLinkCount: link.NVLinkCount()}
	default:
		return Path{PCIe: SYS, NVLinkCount: link.NVLinkCount()}
	}
}

// GetNVLinkPeers returns the GPUs that are connected to gpuIndex by NVLink, directly or through an NVSwitch.
func (m *Machine) GetNVLinkPeers(gpuIndex int) GPUSet {
	var peers GPUSet
	for peerIndex, path := range m.Paths[gpuIndex] {
		if peerIndex != gpuIndex && path.NVLinkCount > 0 {
			peers = peers.With(peerIndex)
		}
	}
	return peers
}

// FindNVLinkGroups partitions the GPUs that have NVLink into fully connected groups,
// such as NVLink bridge pairs, the quads of a hybrid cube mesh, or whole NVSwitch boards.
func (m *Machine) FindNVLinkGroups() []GPUSet {
	var groups []GPUSet
	remaining := m.AllGPUs()
	for remaining != 0 {
		group := m.findFirstNVLinkGroup(remaining)
		remaining &^= group
		if group.Len() > 1 {
			groups = append(groups, group)
		}
	}
	return groups
}

// findFirstNVLinkGroup returns a fully connected subset of gpus that contains its lowest index.
// Each step adds the candidate that is connected to the most other candidates. On a hybrid cube
// mesh, that finds a quad instead of one of the pairs that connect the two quads.
func (m *Machine) findFirstNVLinkGroup(gpus GPUSet) GPUSet {
	group := NewGPUSet(gpus.Lowest())
	candidates := m.GetNVLinkPeers(gpus.Lowest()) & gpus
	for candidates != 0 {
		bestIndex := slices.MaxFunc(candidates.List(), func(left, right int) int {
			return (m.GetNVLinkPeers(left) & candidates).Len() - (m.GetNVLinkPeers(right) & candidates).Len()
		})
		group = group.With(bestIndex)
		candidates &= m.GetNVLinkPeers(bestIndex)
	}
	return group
}
