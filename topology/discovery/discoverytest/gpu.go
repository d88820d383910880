package discoverytest

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// switchPeerIndex is the peerIndex of a Port that is connected to an NVSwitch.
const switchPeerIndex = -1

// Port is one NVLink of a GPU.
type Port struct {
	// State is an NVLINK_STATE constant of NVML.
	State     uint32
	peerIndex int
}

// GPU is a mock NVML device. Tests modify its fields and replace its mock functions.
type GPU struct {
	mock.Device
	Ports []Port
	// IsLost makes handle lookups for this GPU return ERROR_GPU_IS_LOST.
	IsLost         bool
	RecoveryAction nvml.DeviceGpuRecoveryAction
}

func (n *Node) newGPU(machine *topology.Machine, gpuIndex int) *GPU {
	gpu := &GPU{Ports: buildPorts(machine, gpuIndex)}
	gpu.mockAttributeQueries(gpuIndex, machine.GPUs[gpuIndex])
	gpu.mockPathQueries(func(peer nvml.Device) topology.Path { return machine.Paths[gpuIndex][n.findGPUIndex(peer)] })
	gpu.mockNVLinkQueries(machine)
	gpu.GetFieldValuesFunc = gpu.getFieldValues
	gpu.GetSupportedEventTypesFunc = NewGetter[uint64](nvml.EventTypeXidCriticalError)
	gpu.RegisterEventsFunc = func(uint64, nvml.EventSet) nvml.Return { return nvml.SUCCESS }
	gpu.SetMemoryLimits_v1Func = func(string, uint64, uint64) nvml.Return { return nvml.SUCCESS }
	return gpu
}

// buildPorts returns the NVLinks of a GPU. A GPU with several peers and at least six NVLinks
// to a peer is modeled as connected to an NVSwitch. Any other GPU is connected directly to each peer.
func buildPorts(machine *topology.Machine, gpuIndex int) []Port {
	const minSwitchLinkCount = 6
	var ports []Port
	peers := machine.GetNVLinkPeers(gpuIndex)
	for peerIndex := range peers.All() {
		linkCount := machine.Paths[gpuIndex][peerIndex].NVLinkCount
		if peers.Len() > 1 && linkCount >= minSwitchLinkCount {
			return newActivePorts(switchPeerIndex, linkCount)
		}
		ports = append(ports, newActivePorts(peerIndex, linkCount)...)
	}
	return ports
}

func newActivePorts(peerIndex, portCount int) []Port {
	return slices.Repeat([]Port{{State: nvml.NVLINK_STATE_ACTIVE, peerIndex: peerIndex}}, portCount)
}

// mockAttributeQueries sets the mock functions that report the fields of spec.
func (g *GPU) mockAttributeQueries(gpuIndex int, spec topology.GPU) {
	architectureNames := []string{
		nvml.DEVICE_ARCH_VOLTA:     "Volta",
		nvml.DEVICE_ARCH_TURING:    "Turing",
		nvml.DEVICE_ARCH_AMPERE:    "Ampere",
		nvml.DEVICE_ARCH_ADA:       "Ada Lovelace",
		nvml.DEVICE_ARCH_HOPPER:    "Hopper",
		nvml.DEVICE_ARCH_BLACKWELL: "Blackwell",
	}
	g.GetIndexFunc = NewGetter(gpuIndex)
	g.GetUUIDFunc = NewGetter(spec.UUID)
	g.GetNameFunc = NewGetter(spec.Model)
	g.GetMinorNumberFunc = NewGetter(spec.Minor)
	g.GetPciInfoFunc = NewGetter(newPCIInfo(spec.BusID))
	g.IsMigDeviceHandleFunc = NewGetter(false)
	g.GetMemoryInfoFunc = NewGetter(nvml.Memory{Total: uint64(spec.MemoryMiB) << 20})
	g.GetArchitectureFunc = NewGetter(nvml.DeviceArchitecture(slices.Index(architectureNames, spec.Architecture)))
	g.GetCudaComputeCapabilityFunc = func() (int, int, nvml.Return) {
		return spec.ComputeMajor, spec.ComputeMinor, nvml.SUCCESS
	}
	g.GetMigModeFunc = func() (int, int, nvml.Return) { return 0, 0, nvml.ERROR_NOT_SUPPORTED }
	// As on Grace, two CPU nodes are followed by eight memory nodes per GPU.
	g.GetNumaNodeIdFunc = func() (int, nvml.Return) { return 2 + 8*gpuIndex, getReturnCode(spec.MemoryIsNUMA) }
	g.GetMemoryAffinityFunc = func(int, nvml.AffinityScope) ([]uint, nvml.Return) {
		return nil, nvml.ERROR_NOT_SUPPORTED
	}
	g.GetGpuFabricInfoFunc = func() (nvml.GpuFabricInfo, nvml.Return) {
		isHopperOrLater := spec.ComputeMajor >= 9
		return newFabricInfo(spec.Clique), getReturnCode(isHopperOrLater)
	}
}

// mockPathQueries sets the mock functions that report the path that getPath returns for a peer GPU.
func (g *GPU) mockPathQueries(getPath func(peer nvml.Device) topology.Path) {
	g.GetTopologyCommonAncestorFunc = func(peer nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
		// NVML's levels increase in steps of 10, from TOPOLOGY_INTERNAL (Board) to TOPOLOGY_SYSTEM (SYS).
		return nvml.GpuTopologyLevel(10 * (topology.Board - getPath(peer).PCIe)), nvml.SUCCESS
	}
	g.GetP2PStatusFunc = func(peer nvml.Device, capability nvml.GpuP2PCapsIndex) (nvml.GpuP2PStatus, nvml.Return) {
		path := getPath(peer)
		if path.NoP2P || (capability == nvml.P2P_CAPS_INDEX_NVLINK && path.NVLinkCount == 0) {
			return nvml.P2P_STATUS_NOT_SUPPORTED, nvml.SUCCESS
		}
		return nvml.P2P_STATUS_OK, nvml.SUCCESS
	}
}

// mockNVLinkQueries sets the mock functions that report the state and the remote device of each of g.Ports.
func (g *GPU) mockNVLinkQueries(machine *topology.Machine) {
	g.GetNvLinkStateFunc = func(linkIndex int) (nvml.EnableState, nvml.Return) {
		hasPort := linkIndex < len(g.Ports)
		if hasPort && g.Ports[linkIndex].State == nvml.NVLINK_STATE_ACTIVE {
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		}
		return nvml.FEATURE_DISABLED, getReturnCode(hasPort)
	}
	g.GetNvLinkRemoteDeviceTypeFunc = func(linkIndex int) (nvml.IntNvLinkDeviceType, nvml.Return) {
		if g.Ports[linkIndex].peerIndex == switchPeerIndex {
			return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
		}
		return nvml.NVLINK_DEVICE_TYPE_GPU, nvml.SUCCESS
	}
	g.GetNvLinkRemotePciInfoFunc = func(linkIndex int) (nvml.PciInfo, nvml.Return) {
		peerIndex := g.Ports[linkIndex].peerIndex
		if peerIndex == switchPeerIndex {
			return newPCIInfo("ffffffff:ff:ff.0"), nvml.SUCCESS
		}
		return newPCIInfo(machine.GPUs[peerIndex].BusID), nvml.SUCCESS
	}
}

// getFieldValues implements GetFieldValues for the first element of fields.
func (g *GPU) getFieldValues(fields []nvml.FieldValue) nvml.Return {
	field := &fields[0]
	var value uint32
	switch {
	case field.FieldId == nvml.FI_DEV_GET_GPU_RECOVERY_ACTION:
		value = uint32(g.RecoveryAction)
	case field.FieldId == nvml.FI_DEV_NVLINK_GET_STATE && int(field.ScopeId) < len(g.Ports):
		value = g.Ports[field.ScopeId].State
	case field.FieldId == nvml.FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT && g.Ports[0].peerIndex == switchPeerIndex:
		value = uint32(len(g.Ports))
	default:
		field.NvmlReturn = uint32(nvml.ERROR_NOT_SUPPORTED)
	}
	binary.NativeEndian.PutUint32(field.Value[:], value)
	return nvml.SUCCESS
}

func getReturnCode(isSupported bool) nvml.Return {
	if isSupported {
		return nvml.SUCCESS
	}
	return nvml.ERROR_NOT_SUPPORTED
}

// newPCIInfo converts busID to NVML's format: upper case, with an eight-digit domain.
func newPCIInfo(busID string) nvml.PciInfo {
	var info nvml.PciInfo
	padding := strings.Repeat("0", 8-strings.Index(busID, ":"))
	for i, char := range strings.ToUpper(padding + busID) {
		info.BusId[i] = int8(char)
	}
	return info
}

// newFabricInfo returns a completed fabric registration for clique. Its IDs are zero if clique is empty.
func newFabricInfo(clique string) nvml.GpuFabricInfo {
	clusterText, cliqueText, _ := strings.Cut(clique, ".")
	clusterUUID, _ := uuid.Parse(clusterText)
	cliqueID, _ := strconv.Atoi(cliqueText)
	return nvml.GpuFabricInfo{
		State:       nvml.GPU_FABRIC_STATE_COMPLETED,
		ClusterUuid: clusterUUID,
		CliqueId:    uint32(cliqueID),
	}
}
