package nodepatch_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
)

const nodeName = "node"

// fixture is a fake API server with one Node.
type fixture struct {
	t     *testing.T
	nodes corev1.NodeInterface
}

func newFixture(t *testing.T, node v1.Node) *fixture {
	node.Name = nodeName
	return &fixture{t: t, nodes: fake.NewClientset(&node).CoreV1().Nodes()}
}

func (f *fixture) getNode() *v1.Node {
	node, err := f.nodes.Get(f.t.Context(), nodeName, metav1.GetOptions{})
	require.NoError(f.t, err)
	return node
}

func (f *fixture) applyState(desired nodepatch.DesiredNodeState) *v1.Node {
	patch, err := nodepatch.Compute(f.getNode(), desired)
	require.NoError(f.t, err)
	node, err := patch.Apply(f.t.Context(), f.nodes, nodeName)
	require.NoError(f.t, err)
	return node
}

// newDesiredState returns a state with GFD labels, the agent's own labels, a topology annotation,
// and every resource of the agent except nvidia.com/gpu.
func newDesiredState() nodepatch.DesiredNodeState {
	resources := map[v1.ResourceName]nodepatch.ResourceQuantity{}
	for _, name := range apis.ListResourceNames() {
		resources[name] = nodepatch.ResourceQuantity{Value: 4}
	}
	delete(resources, apis.ResourceGPU)
	return nodepatch.DesiredNodeState{
		Labels: map[string]string{
			apis.LabelGPUProduct:      "Tesla-T4",
			apis.LabelGPUCount:        "4",
			apis.LabelNUMASize:        "2",
			apis.LabelFitPrefix + "1": "1",
			apis.Prefix + "type.t4":   "all",
		},
		Topology:  `[{"index":0,"links":{}}]`,
		Resources: resources,
	}
}

func TestComputeWithUnavailableStateRemovesOnlyManagedResources(t *testing.T) {
	externalResources := v1.ResourceList{
		apis.ResourceGPU: resource.MustParse("4"),
		v1.ResourceCPU:   resource.MustParse("2"),
	}
	f := newFixture(t, v1.Node{Status: v1.NodeStatus{Capacity: externalResources, Allocatable: externalResources}})
	before := f.applyState(newDesiredState())
	require.Contains(t, before.Status.Capacity, apis.ResourceVGPUNumber)

	after := f.applyState(nodepatch.NewUnavailableState(errors.New("the agent has stopped")))
	expectedNames := []v1.ResourceName{v1.ResourceCPU, apis.ResourceGPU}
	assert.Equal(t, expectedNames, slices.Sorted(maps.Keys(after.Status.Capacity)))
	assert.Equal(t, after.Status.Capacity, after.Status.Allocatable)
	assert.Equal(t, before.Labels, after.Labels)
}

func TestComputePreservesExternalLabels(t *testing.T) {
	externalLabels := map[string]string{
		"nvidia.com/gfd.timestamp": "1",
		"nvidia.com/gpu.product":   "Tesla-T4-SHARED",
		"nvidia.com/gpu.clique":    "c",
		apis.LabelAPI:              "resources",
	}
	f := newFixture(t, v1.Node{Labels: maps.Clone(externalLabels)})
	assert.Subset(t, f.applyState(newDesiredState()).Labels, externalLabels)
}
