package labeller

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestStateAnnotationTruncatesPendingReason(t *testing.T) {
	f := newFixture(t, v1.Node{})
	f.AddPods(podinfotest.NewGPUPod("a", 1).WithTopologyMode(strings.Repeat("x", 200_000)))
	state, err := apis.ReadNodeState(f.reconcileNode())
	require.NoError(t, err)
	require.Len(t, state.PendingPods, 1)
	assert.Less(t, len(state.PendingPods[0].Reason), 1000)
}

func TestTopologyAnnotationListsPCIeClassBeforeNVLinkClass(t *testing.T) {
	node := allocationtest.New(t, "bridge-pairs", allocation.Config{})
	assert.Contains(t, buildState(node).Topology, `[{"index":0,"links":{"1":[2,10],"2":[2],"3":[2],"4":[1],`)
	assert.Empty(t, buildStateWithOptions(node, Options{PublishTopology: false}).Topology)
}
