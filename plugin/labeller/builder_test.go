package labeller

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
)

func buildState(node *allocationtest.Node) nodepatch.DesiredNodeState {
	return buildStateWithOptions(node, Options{PublishTopology: true})
}

func buildStateWithOptions(node *allocationtest.Node, options Options) nodepatch.DesiredNodeState {
	builder := nodeStateBuilder{options: options}
	return builder.buildDesiredState(node.GetSnapshot(), nil)
}

func TestBuildDesiredStateWithOnlyHardwareLabels(t *testing.T) {
	for _, testCase := range []struct {
		name   string
		config allocation.Config
	}{
		{"unavailable node", allocation.Config{BlockedReason: errors.New("conflicting allocator")}},
		{"DRA node", allocation.Config{API: apis.APIDRA}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			actual := buildState(allocationtest.New(t, "t4-4", testCase.config))
			assert.Empty(t, actual.Resources)
			assert.Equal(t, "Tesla-T4", actual.Labels["nvidia.com/gpu.product"])
			assert.NotContains(t, actual.Labels, apis.LabelFitPrefix+"1")
		})
	}
}
