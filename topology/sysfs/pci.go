package sysfs

import (
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const pciDevicesDirectory = "bus/pci/devices/"

// PCILocation is the position of a device in the PCI hierarchy.
type PCILocation struct {
	// devicePath lists the sysfs path components from the root complex, such as pci0000:00, to the device.
	devicePath []string
	// NUMANodeID is topology.UnknownNUMA if the kernel reports no NUMA node for the device.
	NUMANodeID int
}

// ReadPCILocation returns the location of the device with busID, such as 0000:3b:00.0.
// If busID is empty or not in sysfs, the root complex and the NUMA node are unknown.
func ReadPCILocation(sysFS fs.FS, busID string) PCILocation {
	location := PCILocation{NUMANodeID: topology.UnknownNUMA}
	if busID == "" {
		return location
	}
	nodeID, err := strconv.Atoi(readAttribute(sysFS, pciDevicesDirectory+busID+"/numa_node"))
	if err == nil && nodeID >= 0 {
		location.NUMANodeID = nodeID
	}
	target, _ := fs.ReadLink(sysFS, pciDevicesDirectory+busID)
	components := strings.Split(target, "/")
	if rootIndex := slices.IndexFunc(components, isRootComplexName); rootIndex >= 0 {
		location.devicePath = components[rootIndex:]
	}
	return location
}

func isRootComplexName(name string) bool {
	return strings.HasPrefix(name, "pci") && strings.Contains(name, ":")
}

// RootComplex returns the name of the device's root complex, such as pci0000:00, or "" if it is unknown.
func (l PCILocation) RootComplex() string {
	if len(l.devicePath) == 0 {
		return ""
	}
	return l.devicePath[0]
}

// ClassifyLink returns the PCIe link class between l and other, on a host with numaNodeCount NUMA nodes.
func (l PCILocation) ClassifyLink(other PCILocation, numaNodeCount int) topology.Link {
	// If two devices are on one switch, only a downstream port and the device follow their common path prefix.
	const singleSwitchSuffixLength = 2
	prefixLength := countCommonPrefix(l.devicePath, other.devicePath)
	suffixLength := max(len(l.devicePath), len(other.devicePath)) - prefixLength
	isNUMAKnown := l.NUMANodeID != topology.UnknownNUMA && other.NUMANodeID != topology.UnknownNUMA
	switch {
	case isNUMAKnown && l.NUMANodeID != other.NUMANodeID:
		// NUMA nodes take precedence over paths, because a VM can attach the devices of both sockets to one bus.
		return topology.SYS
	case prefixLength > 1 && suffixLength <= singleSwitchSuffixLength:
		return topology.PIX
	case prefixLength > 1:
		return topology.PXB
	case prefixLength == 1:
		return topology.PHB
	case isNUMAKnown || numaNodeCount == 1:
		return topology.NODE
	default:
		return topology.SYS
	}
}

// countCommonPrefix returns the number of leading elements that are equal in left and right.
func countCommonPrefix(left, right []string) int {
	length := 0
	for length < min(len(left), len(right)) && left[length] == right[length] {
		length++
	}
	return length
}
