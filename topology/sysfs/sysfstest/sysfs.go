// Package sysfstest builds in-memory sysfs trees for tests. It does not depend on NVML or cgo.
package sysfstest

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// NewFile returns a sysfs attribute file that contains line and a newline.
func NewFile(line string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(line + "\n")} }

// NewSymlink returns a symbolic link to target.
func NewSymlink(target string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
}

// New returns the sysfs tree of a cgroup v2 host that has the CPUs, NUMA nodes, GPUs and NICs of machine.
func New(machine *topology.Machine) fstest.MapFS {
	sysFS := fstest.MapFS{
		"devices/system/cpu/online":    NewFile(machine.AllCPUs().String()),
		"fs/cgroup/cgroup.controllers": NewFile("cpuset"),
	}
	addCPUGroups(sysFS, "topology/thread_siblings_list", machine.Cores)
	addCPUGroups(sysFS, "cache/index3/shared_cpu_list", machine.Caches)
	addNUMANodes(sysFS, machine)
	addGPUs(sysFS, machine)
	addNICs(sysFS, machine)
	return sysFS
}

// AddNIC adds an RDMA adapter that has one active port and no network interface, with the symbolic
// links that the kernel creates. devicePath is relative to /sys/devices and ends with the bus ID.
func AddNIC(sysFS fstest.MapFS, nic topology.NIC, devicePath string, numaNodeID int) {
	addPCIDevice(sysFS, devicePath, numaNodeID)
	rdmaDirectory := "devices/" + devicePath + "/infiniband/" + nic.Name
	sysFS["class/infiniband/"+nic.Name] = NewSymlink("../../" + rdmaDirectory)
	sysFS[rdmaDirectory+"/device"] = NewSymlink("../../../" + path.Base(devicePath))
	sysFS[rdmaDirectory+"/ports/1/state"] = NewFile("4: ACTIVE")
	sysFS["class/infiniband_verbs/"+nic.Verbs+"/ibdev"] = NewFile(nic.Name)
}

// SetNUMANode overwrites the numa_node attribute of the PCI device with busID.
func SetNUMANode(sysFS fstest.MapFS, busID string, numaNodeID int) {
	target := string(sysFS["bus/pci/devices/"+busID].Data)
	sysFS[path.Join("bus/pci/devices", target, "numa_node")] = NewFile(strconv.Itoa(numaNodeID))
}

func addPCIDevice(sysFS fstest.MapFS, devicePath string, numaNodeID int) {
	busID := path.Base(devicePath)
	sysFS["bus/pci/devices/"+busID] = NewSymlink("../../../devices/" + devicePath)
	SetNUMANode(sysFS, busID, numaNodeID)
}

// addCPUGroups writes each of groups to the attribute file of every CPU in that group.
func addCPUGroups(sysFS fstest.MapFS, attribute string, groups []topology.CPUs) {
	for _, group := range groups {
		for _, cpuID := range group.List() {
			sysFS[fmt.Sprintf("devices/system/cpu/cpu%d/%s", cpuID, attribute)] = NewFile(group.String())
		}
	}
}

// addNUMANodes adds the NUMA nodes of machine and, as on Grace, eight nodes without CPUs for each MemoryIsNUMA GPU.
func addNUMANodes(sysFS fstest.MapFS, machine *topology.Machine) {
	const (
		memoryNodesPerGPU  = 8
		memoryNodeDistance = 80
	)
	nodes := slices.Clone(machine.NUMANodes)
	numaMemoryGPUs := machine.FilterGPUs(func(gpu topology.GPU) bool { return gpu.MemoryIsNUMA })
	for range memoryNodesPerGPU * numaMemoryGPUs.Len() {
		nodes = append(nodes, topology.NUMANode{ID: len(nodes)})
	}
	var nodeIDs []int
	for _, node := range nodes {
		directory := fmt.Sprintf("devices/system/node/node%d/", node.ID)
		distances := slices.Repeat([]int{memoryNodeDistance}, len(nodes))
		copy(distances, node.Distances)
		sysFS[directory+"cpulist"] = NewFile(node.CPUs.String())
		sysFS[directory+"distance"] = NewFile(strings.Trim(fmt.Sprint(distances), "[]"))
		sysFS[directory+"meminfo"] = NewFile(fmt.Sprintf("Node %d MemTotal:       %d kB", node.ID, node.MemoryMiB<<10))
		nodeIDs = append(nodeIDs, node.ID)
	}
	sysFS["devices/system/node/online"] = NewFile(cpuset.New(nodeIDs...).String())
}

func addGPUs(sysFS fstest.MapFS, machine *topology.Machine) {
	for gpuIndex, gpu := range machine.GPUs {
		var gpuLinks []topology.Link
		for _, gpuPath := range machine.Paths[gpuIndex][:gpuIndex] {
			gpuLinks = append(gpuLinks, gpuPath.PCIe)
		}
		// PIX as the GPU's link to itself creates a new switch if it shares none with a lower index.
		gpuLinks = append(gpuLinks, topology.PIX)
		addPCIDevice(sysFS, buildDevicePath(machine, gpu.BusID, gpuLinks), gpu.NUMANodeID)
	}
}

func addNICs(sysFS fstest.MapFS, machine *topology.Machine) {
	for nicIndex, nic := range machine.NICs {
		var gpuLinks []topology.Link
		for gpuIndex := range machine.GPUs {
			gpuLinks = append(gpuLinks, machine.NICLinks[gpuIndex][nicIndex])
		}
		busID := fmt.Sprintf("0001:%02x:00.0", nicIndex)
		nearestGPU := machine.GPUs[slices.Index(gpuLinks, slices.Max(gpuLinks))]
		AddNIC(sysFS, nic, buildDevicePath(machine, busID, gpuLinks), nearestGPU.NUMANodeID)
	}
}

// buildDevicePath returns the path below /sys/devices of a device whose link class to GPU i is gpuLinks[i]. The
// device is under the PCIe switch of the first GPU that shares one with it, or else under its own root complex.
func buildDevicePath(machine *topology.Machine, busID string, gpuLinks []topology.Link) string {
	gpuIndex := slices.IndexFunc(gpuLinks, func(link topology.Link) bool { return link >= topology.PXB })
	if gpuIndex < 0 {
		return fmt.Sprintf("pci%s/port/%s", busID[:len("0000:00")], busID)
	}
	downstreamPort := fmt.Sprintf("%s/port%d/up/down-%s", machine.GPUs[gpuIndex].PCIeRoot, gpuIndex, busID)
	if gpuLinks[gpuIndex] == topology.PXB {
		// PXB requires a second switch below the shared one.
		downstreamPort += "/up/down"
	}
	return downstreamPort + "/" + busID
}
