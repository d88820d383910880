package main

import (
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// gpuSelector is implemented by filteredAllocator and by the baseline, peer.NVIDIA.
type gpuSelector interface {
	SelectGPUs(request gpualloc.Request, free topology.GPUSet) topology.GPUSet
}

// filteredAllocator selects GPUs as the agent does for a container: it applies a filter, then runs the search.
type filteredAllocator struct {
	allocator *gpualloc.Allocator
	filter    gpualloc.Filter
}

// newFilteredAllocator returns an allocator with a minimum memory filter, as most pods have.
// The filter matches every GPU of the preset machines.
func newFilteredAllocator(machine *topology.Machine) *filteredAllocator {
	return &filteredAllocator{allocator: gpualloc.New(machine), filter: gpualloc.Filter{MinMemoryMiB: 10000}}
}

func (a *filteredAllocator) SelectGPUs(request gpualloc.Request, free topology.GPUSet) topology.GPUSet {
	return a.allocator.SelectGPUs(request, a.filter.BuildCandidates(a.allocator.Machine(), free))
}
