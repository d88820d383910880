package discovery

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
)

// ReadMachine queries every GPU, link and NIC, without caching. If an NVML query fails
// for one GPU, that GPU is listed with its Fault set and the other GPUs are unaffected.
func (d *Driver) ReadMachine() (*topology.Machine, error) {
	gpuCount, ret := d.library.DeviceGetCount()
	switch {
	case ret != nvml.SUCCESS:
		return nil, fmt.Errorf("failed to get the GPU count from NVML: %w", ret)
	case gpuCount == 0:
		return nil, errors.New("the NVIDIA driver reports no GPU")
	case gpuCount > topology.MaxGPUCount:
		return nil, fmt.Errorf("the machine has %d GPUs, which exceeds the limit of %d", gpuCount, topology.MaxGPUCount)
	}
	gpus := make([]topology.GPU, gpuCount)
	handles := make([]nvml.Device, gpuCount)
	for i := range gpus {
		gpus[i] = topology.GPU{NUMANodeID: topology.UnknownNUMA, Minor: topology.UnknownMinor}
		handle, err := d.readGPU(i, &gpus[i])
		if err != nil {
			gpus[i].Fault = "NVML query failed: " + err.Error()
			continue
		}
		handles[i] = handle
	}
	nics, nicLocations := sysfs.ReadNICs(d.sysFS)
	machine := topology.New("this machine", gpus, nics)
	machine.CPUTopology = d.cpuTopology
	gpuLocations := make([]sysfs.PCILocation, gpuCount)
	for gpuIndex := range machine.GPUs {
		gpu := &machine.GPUs[gpuIndex]
		location := d.readGPULocation(gpu.BusID, handles[gpuIndex])
		node := d.cpuTopology.GetNUMANode(location.NUMANodeID)
		gpu.NUMANodeID = node.ID
		gpu.CPUs = node.CPUs
		gpu.PCIeRoot = location.RootComplex()
		for nicIndex, nicLocation := range nicLocations {
			machine.NICLinks[gpuIndex][nicIndex] = location.ClassifyLink(nicLocation, len(machine.NUMANodes))
		}
		gpuLocations[gpuIndex] = location
	}
	d.readPaths(machine, handles, gpuLocations)
	return machine, nil
}

// readGPULocation returns the PCI location of a GPU from sysfs. If the kernel reports no
// NUMA node that has CPUs, and handle is not nil, the NUMA node comes from NVML instead.
func (d *Driver) readGPULocation(busID string, handle nvml.Device) sysfs.PCILocation {
	location := sysfs.ReadPCILocation(d.sysFS, busID)
	if handle != nil && d.cpuTopology.GetNUMANode(location.NUMANodeID).CPUs.IsEmpty() {
		location.NUMANodeID = d.readNUMAAffinity(handle)
	}
	return location
}

// readNUMAAffinity returns the ID of the NUMA node with CPUs that NVML reports as local to a GPU, or
// UnknownNUMA unless there is exactly one. It uses GetMemoryAffinity because NVML restricts the
// result of GetCpuAffinity to the cpuset of the calling process.
func (d *Driver) readNUMAAffinity(handle nvml.Device) int {
	const (
		maxNodeCount = 1024
		bitsPerWord  = 64
	)
	nodeMask, ret := handle.GetMemoryAffinity(maxNodeCount, nvml.AFFINITY_SCOPE_NODE)
	if ret != nvml.SUCCESS {
		return topology.UnknownNUMA
	}
	var localNodeIDs []int
	for _, node := range d.cpuTopology.NUMANodes {
		wordIndex := node.ID / bitsPerWord
		if wordIndex < len(nodeMask) && nodeMask[wordIndex]&(1<<(node.ID%bitsPerWord)) != 0 {
			localNodeIDs = append(localNodeIDs, node.ID)
		}
	}
	if len(localNodeIDs) != 1 {
		return topology.UnknownNUMA
	}
	return localNodeIDs[0]
}
