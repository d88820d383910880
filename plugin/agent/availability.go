package agent

import (
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// triggerResync schedules a reconciliation of the Node and of the ResourceSlice.
func (a *agent) triggerResync() {
	a.labeller.EnqueueNode()
	a.draPublisher.EnqueueSlice()
}

// getDRAAllocator implements dra.AllocatorGetter. The allocator is nil unless the node uses DRA and is available.
func (a *agent) getDRAAllocator() (allocator *gpualloc.Allocator, isKnown bool) {
	isKnown, failure := a.conditions.getReadiness()
	snapshot := a.manager.Load().GetSnapshot()
	if failure != nil || snapshot.API != apis.APIDRA || snapshot.GetUnavailableReason() != nil {
		return nil, isKnown
	}
	return snapshot.GPUAllocator, isKnown
}
