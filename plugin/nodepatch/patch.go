package nodepatch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

const patchTimeout = 10 * time.Second

// Patch is a JSON merge patch of a Node.
type Patch struct {
	Metadata struct {
		Labels      metadataChanges `json:"labels,omitempty"`
		Annotations metadataChanges `json:"annotations,omitempty"`
	} `json:"metadata"`
	// Capacity and Allocatable are patched together, because kubelet takes up to 10s to copy capacity to allocatable.
	Status struct {
		Capacity    resourceChanges `json:"capacity,omitempty"`
		Allocatable resourceChanges `json:"allocatable,omitempty"`
	} `json:"status"`
}

// metadataChanges maps label or annotation keys to their new values. A nil value removes the key.
type metadataChanges map[string]*string

// resourceChanges maps extended resources to their new quantities. A nil quantity removes the resource.
type resourceChanges map[v1.ResourceName]*resource.Quantity

// Compute returns the patch that changes node to the desired state.
func Compute(node *v1.Node, desired DesiredNodeState) (*Patch, error) {
	desired.State.Version = apis.NodeStateVersion
	desired.State.Resources = slices.Sorted(maps.Keys(desired.Resources))
	stateJSON, err := json.Marshal(desired.State)
	if err != nil {
		return nil, fmt.Errorf("encode annotation %s: %w", apis.AnnotationNodeState, err)
	}

	patch := &Patch{}
	publishedState, _ := apis.ReadNodeState(node) // a malformed annotation is overwritten
	patch.Status.Capacity = computeResourceChanges(node, desired.Resources, publishedState.Resources)
	patch.Status.Allocatable = patch.Status.Capacity
	patch.Metadata.Annotations = metadataChanges{}
	patch.Metadata.Annotations.setIfChanged(node.Annotations, apis.AnnotationNodeState, string(stateJSON))
	if desired.Labels == nil {
		return patch, nil
	}

	patch.Metadata.Labels = computeLabelChanges(node, desired.Labels, desired.BoundPods)
	// On an unavailable node, an existing topology annotation may belong to a conflicting allocator.
	_, hasTopology := node.Annotations[apis.AnnotationNodeTopology]
	if desired.State.UnavailableReason == "" || !hasTopology {
		patch.Metadata.Annotations.setIfChanged(node.Annotations, apis.AnnotationNodeTopology, desired.Topology)
	}
	return patch, nil
}

// IsEmpty reports whether the patch changes nothing.
func (p *Patch) IsEmpty() bool {
	return len(p.Metadata.Labels)+len(p.Metadata.Annotations)+len(p.Status.Capacity) == 0
}

// Apply sends the patch to the status subresource of the Node nodeName, and returns the patched Node.
func (p *Patch) Apply(ctx context.Context, nodes corev1.NodeInterface, nodeName string) (*v1.Node, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return nil, fmt.Errorf("encode patch of node %q: %w", nodeName, err)
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	node, err := nodes.Patch(ctx, nodeName, types.MergePatchType, body, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, fmt.Errorf("patch status of node %q: %w", nodeName, err)
	}
	return node, nil
}

// setIfChanged records a change if value differs from current[key]. An empty value removes the key.
func (c metadataChanges) setIfChanged(current map[string]string, key, value string) {
	currentValue, isPresent := current[key]
	switch {
	case value == "" && isPresent:
		c[key] = nil
	case value != currentValue:
		c[key] = &value
	}
}

// computeResourceChanges sets the desired quantities, and removes the other resources that are in
// publishedNames or have the prefix apis.Prefix. It removes a resource instead of setting it to 0,
// because a restarted kubelet kills a running pod whose request exceeds the allocatable quantity.
func computeResourceChanges(
	node *v1.Node, desired map[v1.ResourceName]ResourceQuantity, publishedNames []v1.ResourceName,
) resourceChanges {
	changes := resourceChanges{}
	for _, name := range apis.ListResourceNames() {
		capacity, hasCapacity := node.Status.Capacity[name]
		allocatable, hasAllocatable := node.Status.Allocatable[name]
		quantity, isDesired := desired[name]
		isManaged := slices.Contains(publishedNames, name) || strings.HasPrefix(string(name), apis.Prefix)
		switch {
		case isDesired && (capacity.Value() != quantity.Value || allocatable.Value() != quantity.Value):
			changes[name] = resource.NewQuantity(quantity.Value, resource.DecimalSI)
		case !isDesired && isManaged && (hasCapacity || hasAllocatable):
			changes[name] = nil
		}
	}
	return changes
}
