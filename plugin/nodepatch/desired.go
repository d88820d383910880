// Package nodepatch computes and applies the patch that gives a Node its desired labels, annotations
// and extended resources.
package nodepatch

import (
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// DesiredNodeState is the part of a Node object that the agent manages.
type DesiredNodeState struct {
	// Labels is nil while the hardware is unknown. The Node's labels and topology annotation are then not patched.
	Labels map[string]string
	// Topology is the value of apis.AnnotationNodeTopology. An empty value removes the annotation.
	Topology string
	// Resources are the extended resources to advertise. The agent's other resources are removed.
	Resources map[v1.ResourceName]ResourceQuantity
	// State is stored as JSON in apis.AnnotationNodeState. Compute sets its Version and Resources.
	State apis.NodeState
	// BoundPods are the pods whose required node affinity must still match the Node after the patch.
	BoundPods []*podinfo.Pod
}

// NewUnavailableState returns a state that advertises no resources, reports reason and leaves the labels unchanged.
func NewUnavailableState(reason error) DesiredNodeState {
	return DesiredNodeState{State: apis.NodeState{UnavailableReason: reason.Error()}}
}

// ResourceQuantity is the capacity and allocatable quantity of one extended resource.
type ResourceQuantity struct {
	Value int64
	// MaxInFlightRequests is an upper bound on the sum of the pods' requests, including bindings that are in flight.
	// If Value decreases below it, kubelet may reject one of those pods with OutOf<resource>.
	MaxInFlightRequests int64
	// IsStatic is true if Value depends only on the hardware, and not on the pods of the node.
	IsStatic bool
}
