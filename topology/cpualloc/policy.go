package cpualloc

import (
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Outcome is the result of the pinning policy for one container.
type Outcome uint8

const (
	// OutcomeLocalityUnknown leaves the container unpinned: the CPUs local to its GPUs are unknown.
	OutcomeLocalityUnknown Outcome = iota
	// OutcomeShared pins the container to the shared CPUs local to its GPUs: it requests no exclusive CPUs.
	OutcomeShared
	// OutcomeInsufficientCPUs pins the container to shared CPUs: too few are free for its exclusive request.
	OutcomeInsufficientCPUs
	// OutcomeExclusive gives the container exclusive CPUs that are all local to its GPUs.
	OutcomeExclusive
	// OutcomeExclusiveRemote gives the container exclusive CPUs, of which some are on another NUMA node.
	OutcomeExclusiveRemote
)

// Request describes a container that is pinned to the CPUs of its GPUs.
type Request struct {
	GPUs topology.GPUSet
	// ExclusiveCPUCount is 0 for a container that shares its CPUs.
	ExclusiveCPUCount int
	// Allocated has the exclusive CPUs of other containers.
	Allocated cpuset.CPUSet
	// Reserved has the CPUs that are never exclusive. They stay in the shared pool.
	Reserved cpuset.CPUSet
	// Previous has the CPUs that the container keeps where possible.
	Previous cpuset.CPUSet
}

// ApplyPolicy returns the exclusive CPUs of a container, which are empty unless the outcome is
// OutcomeExclusive or OutcomeExclusiveRemote. At least one CPU always stays in the shared pool.
func (a *Allocator) ApplyPolicy(request Request) (cpuset.CPUSet, Outcome) {
	localCPUs := a.GetLocalCPUs(request.GPUs)
	if localCPUs.IsEmpty() {
		return cpuset.CPUSet{}, OutcomeLocalityUnknown
	}
	if request.ExclusiveCPUCount == 0 {
		return cpuset.CPUSet{}, OutcomeShared
	}
	sharedPool := a.AllCPUs().Difference(request.Allocated)
	if sharedPool.Size() <= request.ExclusiveCPUCount {
		return cpuset.CPUSet{}, OutcomeInsufficientCPUs
	}
	freeCPUs := sharedPool.Difference(request.Reserved)
	cpus := a.SelectExclusiveCPUs(request.GPUs, request.ExclusiveCPUCount, freeCPUs, request.Previous)
	switch {
	case cpus.IsEmpty():
		return cpus, OutcomeInsufficientCPUs
	case cpus.IsSubsetOf(localCPUs):
		return cpus, OutcomeExclusive
	}
	return cpus, OutcomeExclusiveRemote
}
