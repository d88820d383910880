package gpualloctest

import (
	"fmt"
	"math/rand/v2"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// ListRequests returns a request for each combination of a GPU count from 1 to maxGPUCount, a mode and a NIC mode.
// It omits ModeNone, which ranks sets as ModeLink does.
func ListRequests(maxGPUCount int) []gpualloc.Request {
	var requests []gpualloc.Request
	for gpuCount := 1; gpuCount <= maxGPUCount; gpuCount++ {
		for mode := gpualloc.ModeLink; mode <= gpualloc.ModeNUMAStrict; mode++ {
			for nicMode := gpualloc.NICNone; nicMode <= gpualloc.NICNearStrict; nicMode++ {
				requests = append(requests, gpualloc.Request{GPUCount: gpuCount, Mode: mode, NIC: nicMode})
			}
		}
	}
	return requests
}

// GenerateGPUSet returns a random set of gpuCount GPUs of machine.
func GenerateGPUSet(random *rand.Rand, machine *topology.Machine, gpuCount int) topology.GPUSet {
	return topology.NewGPUSet(random.Perm(len(machine.GPUs))[:gpuCount]...)
}

// GenerateMachine returns a machine with gpuCount GPUs and random NUMA nodes, NICs and links.
// Its irregular topology exposes a search that assumes symmetry.
func GenerateMachine(random *rand.Rand, gpuCount int) *topology.Machine {
	gpus := make([]topology.GPU, gpuCount)
	nics := make([]topology.NIC, random.IntN(4))
	for gpu := range gpus {
		gpus[gpu].Minor = gpu
		gpus[gpu].NUMANodeID = random.IntN(4) + topology.UnknownNUMA
	}
	generatePCIeLink := func() topology.Link { return topology.SYS + topology.Link(random.IntN(int(topology.PIX))) }
	machine := topology.New("random", gpus, nics)
	for nic := range nics {
		nics[nic].Name = fmt.Sprint("mlx5_", nic)
		for gpu := range gpus {
			machine.NICLinks[gpu][nic] = generatePCIeLink()
		}
	}
	for gpu := range gpus {
		for peer := range gpu {
			machine.SetPath(gpu, peer, topology.Path{
				PCIe:        generatePCIeLink(),
				NVLinkCount: max(0, random.IntN(6)-3),
				NoP2P:       random.IntN(8) == 0,
			})
		}
	}
	return machine
}

// RenumberMachine returns a copy of machine in which GPU i has the index permutation[i].
func RenumberMachine(machine *topology.Machine, permutation []int) *topology.Machine {
	renumbered := machine.Clone()
	for gpu := range machine.GPUs {
		renumbered.GPUs[permutation[gpu]] = machine.GPUs[gpu]
		renumbered.NICLinks[permutation[gpu]] = machine.NICLinks[gpu]
		for peer := range machine.GPUs {
			renumbered.Paths[permutation[gpu]][permutation[peer]] = machine.Paths[gpu][peer]
		}
	}
	return renumbered
}

// RenumberGPUSet maps each index i in gpus to permutation[i], as RenumberMachine does.
func RenumberGPUSet(gpus topology.GPUSet, permutation []int) topology.GPUSet {
	var renumbered topology.GPUSet
	for gpu := range gpus.All() {
		renumbered = renumbered.With(permutation[gpu])
	}
	return renumbered
}
