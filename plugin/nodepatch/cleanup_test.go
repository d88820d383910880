package nodepatch_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
)

func TestCleanNodeRemovesOnlyManagedFields(t *testing.T) {
	externalLabels := map[string]string{apis.LabelAPI: "resources", "nvidia.com/gpu.present": "true"}
	f := newFixture(t, v1.Node{Labels: maps.Clone(externalLabels)})
	require.NoError(t, nodepatch.CleanNode(t.Context(), f.nodes, f.applyState(newDesiredState())))

	actual := f.getNode()
	assert.Equal(t, externalLabels, actual.Labels)
	assert.Empty(t, actual.Annotations)
	assert.Empty(t, actual.Status.Capacity)
}
