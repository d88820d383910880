package nri

import (
	"encoding/json"
	"fmt"

	"github.com/containerd/nri/pkg/api"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// allocationAnnotationVersion is the format version of allocationAnnotation.
// "Stored formats" in docs/architecture.md has the policy for annotations of other releases.
const allocationAnnotationVersion = 1

// allocationAnnotation is the content of apis.AnnotationAllocation,
// from which a restarted agent restores a container's allocation.
type allocationAnnotation struct {
	Version int `json:"version"`
	// ContainerID prevents forgery: the runtime generates it randomly, so it cannot be written in a pod spec.
	ContainerID string `json:"container"`
	allocation.Allocation
	// HasExternalCPUSet is set if kubelet or an earlier NRI plugin set the container's cpuset at creation.
	HasExternalCPUSet bool `json:"externalCPUSet,omitempty"`
}

func addAllocationAnnotation(
	adjustment *api.ContainerAdjustment, containerID string, result allocation.AllocationResult,
) error {
	encoded, err := json.Marshal(allocationAnnotation{
		Version:           allocationAnnotationVersion,
		ContainerID:       containerID,
		Allocation:        result.Allocation,
		HasExternalCPUSet: result.HasExternalCPUSet,
	})
	if err != nil {
		return fmt.Errorf("encoding annotation %s: %w", apis.AnnotationAllocation, err)
	}
	adjustment.AddAnnotation(apis.AnnotationAllocation, string(encoded))
	return nil
}

// parseAllocationAnnotation copies the allocation annotation of container to
// converted. It ignores an annotation that does not have the container's own ID.
func parseAllocationAnnotation(container *api.Container, converted *allocation.RuntimeContainer) {
	var annotation allocationAnnotation
	// Unmarshal skips a value of the wrong type and continues, so ContainerID can be set despite an error.
	err := json.Unmarshal([]byte(container.GetAnnotations()[apis.AnnotationAllocation]), &annotation)
	if annotation.ContainerID != container.GetId() {
		return
	}
	converted.HasUnknownFormat = err != nil || annotation.Version != allocationAnnotationVersion
	converted.HasExternalCPUSet = annotation.HasExternalCPUSet
	if err == nil {
		converted.Allocation = &annotation.Allocation
	}
}
