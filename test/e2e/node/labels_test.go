package node

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func hasAllGPUsFree(_ *v1.Node, state apis.NodeState) bool {
	return state.Free.GPUs == 8 && state.UnavailableReason == ""
}

func TestNodeMetadataIsPublishedAndRestored(t *testing.T) {
	fixture := setUpTest(t)
	original := fixture.WaitForNode(nodeName, "has all GPUs free", hasAllGPUsFree)
	assert.Subset(t, original.Labels, map[string]string{
		"nvidia.com/gpu.product":  "Tesla-V100-SXM2-32GB",
		"nvidia.com/gpu.count":    "8",
		"nvidia.com/gpu.memory":   "32768",
		apis.LabelNVLink:          "true",
		apis.LabelRDMA:            "true",
		apis.LabelSimulated:       "true",
		apis.LabelFitPrefix + "8": "7",
	})
	var gpus []struct{ Links map[int][]int }
	require.NoError(t, json.Unmarshal([]byte(original.Annotations[apis.AnnotationNodeTopology]), &gpus))
	assert.Equal(t, map[int][]int{1: {5, 7}, 2: {3, 7}, 3: {3, 8}, 4: {1, 8}, 5: {1}, 6: {1}, 7: {1}}, gpus[0].Links)
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUMemory, 8*32768)
	fixture.WaitForAllocatable(nodeName, apis.ResourceGPU, 0)

	fixture.RunKubectl("", "patch", "node", nodeName, "--subresource=status", "--type=merge", "-p", `{
		"metadata": {
			"labels": {"nvidia.com/gpu.product": null, "nvidia.com/gpu.count": "1"},
			"annotations": {"`+apis.AnnotationNodeTopology+`": null}
		},
		"status": {"capacity": {"nvidia.com/vgpu-number": null}, "allocatable": {"nvidia.com/vgpu-number": null}}
	}`)
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 8)
	restored := fixture.WaitForNode(nodeName, "has all GPUs free", hasAllGPUsFree)
	assert.Equal(t, original.Labels, restored.Labels)
	assert.Equal(t, original.Annotations, restored.Annotations)
}

func TestGPUTopologyFeatureGateDisabled(t *testing.T) {
	fixture := setUpTest(t, "featureGates.GPUTopology=false")
	fixture.WaitForNode(nodeName, "publishes no links", func(node *v1.Node, _ apis.NodeState) bool {
		return node.Annotations[apis.AnnotationNodeTopology] == "" && node.Labels[apis.LabelNVLink] == "false"
	})
	fixture.CreatePod("strict", WithTopologyMode("link-strict"), WithGPUs(2))
	fixture.StartPod("link", WithTopologyMode("link"), WithGPUs(2))
	assert.Equal(t, 2, fixture.probeGPUs("link").Len())
	fixture.WaitForPodUnschedulable("strict")
}

func TestNVIDIAGPUResourceSharesCapacityWithVGPUNumber(t *testing.T) {
	fixture := setUpTest(t, "serveNvidiaGPU=true")
	fixture.WaitForAllocatable(nodeName, apis.ResourceGPU, 8)
	fixture.WaitForPolicy(NewPod("dry-run", WithLimit(apis.ResourceGPU, "1")), apis.ResourceVGPUNumber)
	fixture.StartPod("nvidia-gpu", WithLimit(apis.ResourceGPU, "5"))
	fixture.StartPod("vgpu-number", WithGPUs(3))
	assert.Equal(t, fixture.machine.AllGPUs(), fixture.probeGPUs("nvidia-gpu")|fixture.probeGPUs("vgpu-number"))
	fixture.CreatePod("pending", WithLimit(apis.ResourceGPU, "1"))
	fixture.WaitForPodUnschedulable("pending")
}
