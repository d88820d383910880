package allocation

import (
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Allocation describes the GPUs of one container. It is stored in
// the container's allocation annotation and in the checkpoint.
type Allocation struct {
	// GPUs lists UUIDs, because GPU indexes can change.
	GPUs []string `json:"gpus,omitempty"`
	// MemoryMiB and Cores are the container's share of each GPU. A MemoryMiB of 0 means whole GPUs.
	MemoryMiB int `json:"memoryMiB,omitempty"`
	Cores     int `json:"cores,omitempty"`
	// Trusted is set for a share whose memory limit is not enforced.
	// A restarted container keeps the value, even if Config.Sharing has changed.
	Trusted bool `json:"trusted,omitempty"`
	// Claimed is set if the GPUs come from a ResourceClaim.
	Claimed bool `json:"claimed,omitempty"`
	// ExclusiveCPUs is set if no other container runs on the container's CPUs. An annotation has the value from
	// container creation, which an in-place resize can invalidate; release 0.1.0 neither writes nor reads the key.
	// A checkpoint omits the key, because it has SavedAllocation.CPUs.
	ExclusiveCPUs bool `json:"exclusiveCPUs,omitempty"`
}

// getShare returns the share of each GPU, which is the zero Share for whole GPUs.
func (a Allocation) getShare() Share {
	return Share{MemoryMiB: a.MemoryMiB, Cores: a.Cores}
}

// allocationState is the manager's record of an Allocation. The zero value has no GPUs.
type allocationState struct {
	// Allocation.ExclusiveCPUs is always false here. toAllocation derives it from exclusiveCPUSet.
	Allocation
	// gpuSet has the indexes of GPUs on the current machine. It omits UUIDs that the machine does not have.
	gpuSet topology.GPUSet
	// committed is false for a reservation, which recomputeReservations can change.
	committed bool
	// reason explains the GPU selection to the user.
	reason string
	// exclusiveCPUSet is empty if the container runs in the shared pool.
	exclusiveCPUSet cpuset.CPUSet
}

// toAllocation returns the Allocation with its current value of ExclusiveCPUs.
func (a allocationState) toAllocation() Allocation {
	allocation := a.Allocation
	allocation.ExclusiveCPUs = !a.exclusiveCPUSet.IsEmpty()
	return allocation
}

// getAllocatedGPUs returns the union of the GPUs of allocations.
func getAllocatedGPUs(allocations []allocationState) topology.GPUSet {
	var gpus topology.GPUSet
	for _, allocation := range allocations {
		gpus |= allocation.gpuSet
	}
	return gpus
}

// filterCommitted returns a copy of allocations in which each reservation is replaced with the zero value.
func filterCommitted(allocations []allocationState) []allocationState {
	committed := make([]allocationState, len(allocations))
	for i, allocation := range allocations {
		if allocation.committed {
			committed[i] = allocation
		}
	}
	return committed
}
