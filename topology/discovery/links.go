package discovery

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
)

const hopperComputeMajor = 9

// nvlinkCounts counts the usable NVLinks of one GPU by remote device.
type nvlinkCounts struct {
	// toGPU is indexed by the remote GPU's index.
	toGPU    [topology.MaxGPUCount]int
	toSwitch int
	// toHiddenGPU counts the links to GPUs that are not visible to this process.
	toHiddenGPU int
}

// readPaths sets machine.Paths and the HasHiddenPeers field of each GPU. handles and
// locations are indexed by GPU. A GPU whose handle is nil failed an NVML query and is skipped.
func (d *Driver) readPaths(machine *topology.Machine, handles []nvml.Device, locations []sysfs.PCILocation) {
	countsByGPU := make([]nvlinkCounts, len(handles))
	for gpuIndex, handle := range handles {
		if handle == nil {
			continue
		}
		gpu := &machine.GPUs[gpuIndex]
		counts := d.countNVLinks(machine, handle, gpu.ComputeMajor)
		countsByGPU[gpuIndex] = counts
		gpu.HasHiddenPeers = counts.toHiddenGPU > 0 || (len(handles) == 1 && counts.toSwitch > 0)
		for peerIndex, peerHandle := range handles[:gpuIndex] {
			if peerHandle == nil {
				continue
			}
			peerCounts := &countsByGPU[peerIndex]
			directLinkCount := min(counts.toGPU[peerIndex], peerCounts.toGPU[gpuIndex])
			switchLinkCount := min(counts.toSwitch, peerCounts.toSwitch)
			path := topology.Path{
				PCIe:        locations[gpuIndex].ClassifyLink(locations[peerIndex], len(machine.NUMANodes)),
				NVLinkCount: directLinkCount + switchLinkCount,
				NoP2P:       isP2PUnsupported(handle, peerHandle, nvml.P2P_CAPS_INDEX_READ),
			}
			// NVML's PCIe class takes precedence over the one from sysfs.
			if level, ret := handle.GetTopologyCommonAncestor(peerHandle); ret == nvml.SUCCESS {
				path.PCIe = convertTopologyLevel(level)
			}
			if path.NVLinkCount > 0 && isP2PUnsupported(handle, peerHandle, nvml.P2P_CAPS_INDEX_NVLINK) {
				path.NVLinkCount = 0
			}
			machine.SetPath(gpuIndex, peerIndex, path)
		}
	}
}

// isP2PUnsupported reports whether NVML confirms that two GPUs lack a peer-to-peer
// capability. It returns false if the query fails.
func isP2PUnsupported(handle, peerHandle nvml.Device, capability nvml.GpuP2PCapsIndex) bool {
	status, ret := handle.GetP2PStatus(peerHandle, capability)
	return ret == nvml.SUCCESS && status != nvml.P2P_STATUS_OK
}

// convertTopologyLevel returns the PCIe link class for the common ancestor of two GPUs.
func convertTopologyLevel(level nvml.GpuTopologyLevel) topology.Link {
	switch level {
	case nvml.TOPOLOGY_INTERNAL:
		return topology.Board
	case nvml.TOPOLOGY_SINGLE:
		return topology.PIX
	case nvml.TOPOLOGY_MULTIPLE:
		return topology.PXB
	case nvml.TOPOLOGY_HOSTBRIDGE:
		return topology.PHB
	case nvml.TOPOLOGY_NODE:
		return topology.NODE
	default:
		return topology.SYS
	}
}

func (d *Driver) countNVLinks(machine *topology.Machine, handle nvml.Device, computeMajor int) nvlinkCounts {
	var counts nvlinkCounts
	hasRemoteTypeQuery := d.hasSymbol("nvmlDeviceGetNvLinkRemoteDeviceType")
	for linkIndex := range nvml.NVLINK_MAX_LINKS {
		if !isNVLinkUsable(handle, linkIndex, computeMajor) {
			continue
		}
		remoteType := nvml.NVLINK_DEVICE_TYPE_UNKNOWN
		if hasRemoteTypeQuery {
			if reportedType, ret := handle.GetNvLinkRemoteDeviceType(linkIndex); ret == nvml.SUCCESS {
				remoteType = reportedType
			}
		}
		peerIndex := findRemoteGPUIndex(machine, handle, linkIndex)
		switch {
		case remoteType == nvml.NVLINK_DEVICE_TYPE_SWITCH:
			counts.toSwitch++
		case peerIndex >= 0:
			counts.toGPU[peerIndex]++
		case remoteType == nvml.NVLINK_DEVICE_TYPE_GPU:
			counts.toHiddenGPU++
		case remoteType == nvml.NVLINK_DEVICE_TYPE_UNKNOWN && hasNVSwitchLinks(handle):
			// NVML can report a placeholder PCI address for an NVSwitch, so the address cannot identify one.
			counts.toSwitch++
		}
	}
	return counts
}

// findRemoteGPUIndex returns the index of the GPU at the remote end of an NVLink, or -1 if it is not in machine.
func findRemoteGPUIndex(machine *topology.Machine, handle nvml.Device, linkIndex int) int {
	pciInfo, ret := handle.GetNvLinkRemotePciInfo(linkIndex)
	if ret != nvml.SUCCESS {
		return -1
	}
	busID := formatBusID(pciInfo)
	return slices.IndexFunc(machine.GPUs, func(gpu topology.GPU) bool { return gpu.BusID == busID })
}

func hasNVSwitchLinks(handle nvml.Device) bool {
	linkCount, ok := readFieldValue(handle, nvml.FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT, 0)
	return ok && linkCount > 0
}

// isNVLinkUsable reports whether an NVLink is active or in the power-saving sleep state, which traffic ends.
// Only the FI_DEV_NVLINK_GET_STATE field, on Hopper and later, distinguishes the sleep state from an inactive link.
func isNVLinkUsable(handle nvml.Device, linkIndex, computeMajor int) bool {
	if computeMajor >= hopperComputeMajor {
		if state, ok := readFieldValue(handle, nvml.FI_DEV_NVLINK_GET_STATE, linkIndex); ok {
			return state == nvml.NVLINK_STATE_ACTIVE || state == nvml.NVLINK_STATE_SLEEP
		}
	}
	state, ret := handle.GetNvLinkState(linkIndex)
	return ret == nvml.SUCCESS && state == nvml.FEATURE_ENABLED
}
