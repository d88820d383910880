package presets

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const socketCount = 2

// nvlinkCounter returns the number of NVLinks between two GPUs.
type nvlinkCounter func(gpuIndex, peerIndex int) int

// serverSpec specifies a symmetric two-socket server. In index order, GPUs are
// grouped into PCIe switches, switches into host bridges, and host bridges into sockets.
type serverSpec struct {
	// gpuTemplate has the fields that are equal for all GPUs of the server.
	gpuTemplate       topology.GPU
	gpuCount          int
	countNVLinks      nvlinkCounter
	gpusPerSwitch     int
	gpusPerHostBridge int
	// sameSwitchLink is the link class between two devices of one gpusPerSwitch group.
	sameSwitchLink topology.Link
	// gpusPerNIC is 0 for a server without RDMA NICs.
	gpusPerNIC         int
	coresPerSocket     int
	threadsPerCore     int
	coresPerCache      int
	memoryGiBPerSocket int
}

func (s serverSpec) buildMachine(name string) *topology.Machine {
	cpuTopology := s.buildCPUTopology()
	machine := topology.New(name, s.buildGPUs(name, cpuTopology), s.buildNICs())
	machine.CPUTopology = cpuTopology
	machine.Simulated = true
	for gpuIndex := range machine.GPUs {
		for peerIndex := range gpuIndex {
			machine.SetPath(gpuIndex, peerIndex, topology.Path{
				PCIe:        s.classifyPCIeLink(gpuIndex, peerIndex),
				NVLinkCount: s.countNVLinks(gpuIndex, peerIndex),
			})
		}
		// Each NIC has the PCIe location of the first GPU of its gpusPerNIC group.
		for nicIndex := range machine.NICs {
			machine.NICLinks[gpuIndex][nicIndex] = s.classifyPCIeLink(gpuIndex, nicIndex*s.gpusPerNIC)
		}
	}
	return machine
}

func (s serverSpec) buildGPUs(uuidSeed string, cpuTopology topology.CPUTopology) []topology.GPU {
	var gpus []topology.GPU
	for i := range s.gpuCount {
		rootBusNumber := i / s.gpusPerHostBridge * s.gpusPerHostBridge * 0x10
		gpu := s.gpuTemplate
		gpu.UUID = topology.GenerateSyntheticUUID(uuidSeed, i)
		gpu.Minor = i
		gpu.NUMANodeID = s.getSocketIndex(i)
		gpu.CPUs = cpuTopology.NUMANodes[gpu.NUMANodeID].CPUs
		gpu.PCIeRoot = fmt.Sprintf("pci0000:%02x", rootBusNumber)
		gpu.BusID = fmt.Sprintf("0000:%02x:00.0", i*0x10+8)
		gpus = append(gpus, gpu)
	}
	return gpus
}

func (s serverSpec) buildNICs() []topology.NIC {
	if s.gpusPerNIC == 0 {
		return nil
	}
	var nics []topology.NIC
	for i := range s.gpuCount / s.gpusPerNIC {
		nics = append(nics, topology.NIC{Name: fmt.Sprintf("mlx5_%d", i), Verbs: fmt.Sprintf("uverbs%d", i)})
	}
	return nics
}

func (s serverSpec) getSocketIndex(gpuIndex int) int { return gpuIndex / (s.gpuCount / socketCount) }

func (s serverSpec) classifyPCIeLink(gpuIndex, peerIndex int) topology.Link {
	switch {
	case gpuIndex/s.gpusPerSwitch == peerIndex/s.gpusPerSwitch:
		return s.sameSwitchLink
	case gpuIndex/s.gpusPerHostBridge == peerIndex/s.gpusPerHostBridge:
		return topology.PHB
	case s.getSocketIndex(gpuIndex) == s.getSocketIndex(peerIndex):
		return topology.NODE
	default:
		return topology.SYS
	}
}

func (s serverSpec) buildCPUTopology() topology.CPUTopology {
	var cpuTopology topology.CPUTopology
	for coreIndex := range socketCount * s.coresPerSocket {
		cpuTopology.Cores = append(cpuTopology.Cores, s.getCoreCPUs(coreIndex, 1))
		if coreIndex%s.coresPerCache == 0 {
			cpuTopology.Caches = append(cpuTopology.Caches, s.getCoreCPUs(coreIndex, s.coresPerCache))
		}
	}
	for nodeID, distances := range [socketCount][]int{{10, 21}, {21, 10}} {
		cpuTopology.NUMANodes = append(cpuTopology.NUMANodes, topology.NUMANode{
			ID:        nodeID,
			CPUs:      s.getCoreCPUs(nodeID*s.coresPerSocket, s.coresPerSocket),
			MemoryMiB: s.memoryGiBPerSocket << 10,
			Distances: distances,
		})
	}
	return cpuTopology
}

// getCoreCPUs returns the logical CPUs of coreCount consecutive cores, starting at firstCoreIndex.
// CPUs are numbered as in Linux: the first thread of every core, then the second thread of every core.
func (s serverSpec) getCoreCPUs(firstCoreIndex, coreCount int) topology.CPUs {
	var cpuIDs []int
	for threadIndex := range s.threadsPerCore {
		for i := range coreCount {
			cpuIDs = append(cpuIDs, threadIndex*socketCount*s.coresPerSocket+firstCoreIndex+i)
		}
	}
	return topology.CPUs{CPUSet: cpuset.New(cpuIDs...)}
}
