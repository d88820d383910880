package gpualloc_test

import (
	"math/rand/v2"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

func newSeededRandom() *rand.Rand { return rand.New(rand.NewPCG(7, 7)) }

// newBridgedMachine returns a machine in which GPU i is on numaNodeIDs[i], and each of pairs has an NVLink bridge.
func newBridgedMachine(numaNodeIDs []int, pairs ...[2]int) *topology.Machine {
	var gpus []topology.GPU
	for _, nodeID := range numaNodeIDs {
		gpus = append(gpus, topology.GPU{NUMANodeID: nodeID})
	}
	machine := topology.New("bridged", gpus, nil)
	for gpu := range gpus {
		for peer := range gpu {
			if machine.IsSameNUMANode(gpu, peer) {
				machine.SetPath(gpu, peer, topology.Path{PCIe: topology.NODE})
			}
		}
	}
	for _, pair := range pairs {
		machine.SetPath(pair[0], pair[1], machine.InferPath(pair[0], pair[1], topology.NV(4)))
	}
	return machine
}

// newQuadMachine returns a machine with a fully connected NVLink group per 4 GPUs, and a NUMA node per 8 GPUs.
func newQuadMachine(gpuCount int) *topology.Machine {
	var numaNodeIDs []int
	var pairs [][2]int
	for gpu := range gpuCount {
		numaNodeIDs = append(numaNodeIDs, gpu/8)
		for peer := gpu / 4 * 4; peer < gpu; peer++ {
			pairs = append(pairs, [2]int{gpu, peer})
		}
	}
	return newBridgedMachine(numaNodeIDs, pairs...)
}

// buildCandidates returns candidates in which all GPUs of machine except allocated are eligible and free.
func buildCandidates(machine *topology.Machine, allocated ...int) gpualloc.Candidates {
	return gpualloc.NewCandidates(machine.AllGPUs() &^ topology.NewGPUSet(allocated...))
}
