package apis

import (
	"encoding/json"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

// NodeStateVersion is the format version of AnnotationNodeState. See "Stored formats" in docs/architecture.md.
const NodeStateVersion = 1

// NodeState is the content of AnnotationNodeState, which `gpu-affinity status` and `gpu-affinity explain` read.
type NodeState struct {
	Version int    `json:"version"`
	API     string `json:"api,omitempty"`
	Sharing string `json:"sharing,omitempty"`
	// UnavailableReason is set while the node advertises no GPUs.
	UnavailableReason string `json:"obstacle,omitempty"`
	// CooldownUntil is set after an API server outage. It is the time at which the agent
	// advertises the resources whose quantities depend on current allocations again.
	CooldownUntil time.Time `json:"recovers,omitzero"`
	// Resources lists the extended resources that the agent added to node.status. It removes no others.
	Resources []v1.ResourceName `json:"resources,omitempty"`
	// GPUs is ordered by GPU index.
	GPUs        []GPUState            `json:"gpus,omitempty"`
	Free        FreeGroups            `json:"free"`
	Assignments []ContainerAssignment `json:"holders,omitempty"`
	PendingPods []PendingPod          `json:"waiting,omitempty"`
}

// GPUState is the identity and health of one GPU.
type GPUState struct {
	UUID string `json:"uuid"`
	// Fault is empty for a healthy GPU.
	Fault string `json:"fault,omitempty"`
}

// FreeGroups counts the free GPUs, and the largest group of them that satisfies each strict mode.
type FreeGroups struct {
	// GPUs is the total number of free GPUs.
	GPUs int `json:"gpus"`
	// NVLink is the largest GPU count that a link-strict request can be allocated.
	NVLink int `json:"nvlink"`
	// NUMA is the largest GPU count that a numa-strict request can be allocated.
	NUMA int `json:"numa"`
	// RDMA is the largest GPU count that a near-strict request can be allocated.
	RDMA int `json:"rdma"`
}

// ContainerAssignment lists the GPUs that are reserved for or committed to one container.
type ContainerAssignment struct {
	// Pod is namespace/name.
	Pod       string `json:"pod"`
	Container string `json:"container"`
	// GPUs lists indexes into NodeState.GPUs.
	GPUs []int `json:"gpus"`
	// MemoryMiB is the size of the share on each GPU, or 0 for whole GPUs.
	MemoryMiB int `json:"memoryMiB,omitempty"`
	// Links describes the topology of the GPUs, for display.
	Links string `json:"links"`
}

// PendingPod is a pod that is bound to the node, but to which the node cannot allocate GPUs.
type PendingPod struct {
	// Pod is namespace/name.
	Pod    string `json:"pod"`
	Reason string `json:"reason"`
}

// ReadNodeState decodes the AnnotationNodeState of node. Version is 0 if the node has no such annotation.
func ReadNodeState(node *v1.Node) (NodeState, error) {
	annotation, found := node.Annotations[AnnotationNodeState]
	if !found {
		return NodeState{}, nil
	}
	var state NodeState
	if err := json.Unmarshal([]byte(annotation), &state); err != nil {
		return NodeState{}, fmt.Errorf("decoding annotation %s of node %s: %w", AnnotationNodeState, node.Name, err)
	}
	return state, nil
}
