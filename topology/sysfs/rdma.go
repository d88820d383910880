package sysfs

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const rdmaDevicesDirectory = "class/infiniband/"

// ReadNICs returns the RDMA devices that a pod can use, and the PCI location of each at the same index.
// It does not require a network interface, because InfiniBand adapters often have none.
func ReadNICs(sysFS fs.FS) ([]topology.NIC, []PCILocation) {
	var nics []topology.NIC
	verbsDirectories, _ := fs.Glob(sysFS, "class/infiniband_verbs/uverbs*")
	for _, directory := range verbsDirectories {
		name := readAttribute(sysFS, directory+"/ibdev")
		if name != "" && isPhysicalFunction(sysFS, name) && hasActivePort(sysFS, name) {
			nics = append(nics, topology.NIC{Name: name, Verbs: path.Base(directory)})
		}
	}
	// Comparing lengths first sorts mlx5_2 before mlx5_10.
	slices.SortFunc(nics, func(left, right topology.NIC) int {
		return cmp.Or(cmp.Compare(len(left.Name), len(right.Name)), cmp.Compare(left.Name, right.Name))
	})
	var locations []PCILocation
	for _, nic := range nics {
		locations = append(locations, ReadPCILocation(sysFS, readNICBusID(sysFS, nic.Name)))
	}
	return nics, locations
}

// readNICBusID returns the bus ID of the parent device of a NIC, or "" if it has no parent device.
func readNICBusID(sysFS fs.FS, nicName string) string {
	target, err := fs.ReadLink(sysFS, rdmaDevicesDirectory+nicName+"/device")
	if err != nil {
		return ""
	}
	return path.Base(target)
}

// isPhysicalFunction reports whether a NIC is a PCI physical function. It is false for software
// devices, and for the virtual functions and subfunctions that an SR-IOV device plugin allocates.
func isPhysicalFunction(sysFS fs.FS, nicName string) bool {
	devicePath := pciDevicesDirectory + readNICBusID(sysFS, nicName)
	return isSymlink(sysFS, devicePath) && !isSymlink(sysFS, devicePath+"/physfn")
}

// hasActivePort reports whether a port of a NIC is in the ACTIVE state. It is false for a disconnected adapter.
func hasActivePort(sysFS fs.FS, nicName string) bool {
	statePaths, _ := fs.Glob(sysFS, rdmaDevicesDirectory+nicName+"/ports/*/state")
	return slices.ContainsFunc(statePaths, func(statePath string) bool {
		return strings.Contains(readAttribute(sysFS, statePath), "ACTIVE")
	})
}
