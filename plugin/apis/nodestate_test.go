package apis_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

func TestReadNodeStateVersion1(t *testing.T) {
	golden, err := os.ReadFile("testdata/node-state-v1.json")
	require.NoError(t, err)
	expected := apis.NodeState{
		Version:           1,
		API:               "resources",
		Sharing:           "trusted",
		UnavailableReason: "a conflicting allocator",
		Resources:         []v1.ResourceName{apis.ResourceVGPUNumber},
		GPUs:              []apis.GPUState{{UUID: "GPU-a"}, {UUID: "GPU-b", Fault: "Xid 79"}},
		Free:              apis.FreeGroups{GPUs: 4, NVLink: 3, NUMA: 2, RDMA: 1},
		Assignments: []apis.ContainerAssignment{
			{Pod: "default/a", Container: "main", GPUs: []int{0}, MemoryMiB: 1000, Links: "NUMA 0"},
		},
		PendingPods: []apis.PendingPod{{Pod: "default/b", Reason: "none is free"}},
	}

	actual, err := apis.ReadNodeState(&v1.Node{
		Annotations: map[string]string{apis.AnnotationNodeState: string(golden)},
	})
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
}

func TestReadNodeStateNewerVersion(t *testing.T) {
	actual, err := apis.ReadNodeState(&v1.Node{
		Annotations: map[string]string{apis.AnnotationNodeState: `{"version":2,"newKey":true,"api":"dra"}`},
	})
	require.NoError(t, err)
	assert.Equal(t, apis.NodeState{Version: 2, API: "dra"}, actual)
}
