package labeller

import (
	"cmp"
	"maps"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// nodeStateBuilder converts allocation snapshots to desired Node states. It is not safe for concurrent use.
type nodeStateBuilder struct {
	options Options

	// hardwareLabels and topologyAnnotation are the most expensive parts of a state and depend only
	// on the machine, so they are cached until a snapshot's GPUAllocator differs from cachedAllocator.
	cachedAllocator    *gpualloc.Allocator
	hardwareLabels     map[string]string
	topologyAnnotation string
}

// buildDesiredState returns the Node state for snapshot. The state has no resources and no fit-<n> labels
// if readinessErr is not nil, if the snapshot has an unavailable reason, or if the node uses DRA.
func (b *nodeStateBuilder) buildDesiredState(
	snapshot allocation.Snapshot, readinessErr error,
) nodepatch.DesiredNodeState {
	unavailableReason := cmp.Or(readinessErr, snapshot.GetUnavailableReason())
	b.refreshCache(snapshot.GPUAllocator)
	desired := nodepatch.DesiredNodeState{
		Labels:    maps.Clone(b.hardwareLabels),
		Topology:  b.topologyAnnotation,
		State:     buildStateAnnotation(snapshot, unavailableReason),
		BoundPods: snapshot.BoundPods,
	}
	if unavailableReason == nil && snapshot.API == apis.APIResources {
		desired.Resources = buildResources(snapshot, b.options.ServeNvidiaGPU)
		addFitLabels(desired.Labels, snapshot)
	}
	return desired
}

func (b *nodeStateBuilder) refreshCache(allocator *gpualloc.Allocator) {
	if b.cachedAllocator == allocator {
		return
	}
	b.cachedAllocator = allocator
	b.hardwareLabels = buildHardwareLabels(allocator)
	if b.options.PublishTopology {
		b.topologyAnnotation = buildTopologyAnnotation(allocator.Machine())
	}
}
