package topology

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"uuid"

	"k8s.io/utils/cpuset"
)

// Simulate returns a copy that combines the GPUs and NICs of m with the CPUs of host. A GPU whose UUID is
// empty or is a preset's default gets a UUID derived from seed, so that simulated nodes have distinct UUIDs.
func (m *Machine) Simulate(host CPUTopology, seed string) *Machine {
	simulated := m.Clone()
	simulated.Simulated = true
	describedNodeIDs := m.ListNUMANodeIDs(m.AllGPUs())
	simulated.CPUTopology = host.partitionIntoNUMANodes(describedNodeIDs)
	for i := range simulated.GPUs {
		gpu := &simulated.GPUs[i]
		gpu.CPUs = CPUs{}
		if nodeIndex := slices.Index(describedNodeIDs, gpu.NUMANodeID); nodeIndex >= 0 {
			node := simulated.NUMANodes[nodeIndex]
			gpu.NUMANodeID = node.ID
			gpu.CPUs = node.CPUs
		}
		if gpu.UUID == "" || gpu.UUID == GenerateSyntheticUUID(m.Name, i) {
			gpu.UUID = GenerateSyntheticUUID(seed+"/"+m.Name, i)
		}
	}
	for i := range simulated.NICs {
		if simulated.NICs[i].Verbs == "" {
			simulated.NICs[i].Verbs = fmt.Sprintf("uverbs%d", i)
		}
	}
	return simulated
}

// GenerateSyntheticUUID returns a UUID in NVML's format for a simulated GPU. It depends only on seed and gpuIndex.
func GenerateSyntheticUUID(seed string, gpuIndex int) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%s/%d", seed, gpuIndex))
	return "GPU-" + uuid.UUID(digest[:]).String()
}

// partitionIntoNUMANodes returns a topology with at least len(nodeIDs) NUMA nodes. If c has fewer, its cores
// are divided among synthetic nodes with those IDs. Their MemoryMiB is 0, so memory is never bound to them.
func (c CPUTopology) partitionIntoNUMANodes(nodeIDs []int) CPUTopology {
	if len(c.NUMANodes) >= len(nodeIDs) {
		return c
	}
	cores := c.listCores()
	partitioned := c
	partitioned.NUMANodes = nil
	for i, nodeID := range nodeIDs {
		start := i * len(cores) / len(nodeIDs)
		end := max(start+1, (i+1)*len(cores)/len(nodeIDs))
		node := NUMANode{ID: nodeID}
		for _, core := range cores[start:min(end, len(cores))] {
			node.CPUs.CPUSet = node.CPUs.Union(core.CPUSet)
		}
		partitioned.NUMANodes = append(partitioned.NUMANodes, node)
	}
	return partitioned
}

// listCores returns c.Cores or, if they are unknown, one core for each CPU of the NUMA nodes.
func (c CPUTopology) listCores() []CPUs {
	if len(c.Cores) > 0 {
		return c.Cores
	}
	var cores []CPUs
	for _, cpu := range (&Machine{CPUTopology: c}).AllCPUs().List() {
		cores = append(cores, CPUs{cpuset.New(cpu)})
	}
	return cores
}
