package informers

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func newClaimPod() podinfotest.Pod {
	return podinfotest.New("a").WithClaimContainer("main", "claim", "")
}

// newNodeWithClaim returns a node that has prepared default/claim and has not synchronized with the runtime.
func newNodeWithClaim(t *testing.T) *allocationtest.Node {
	node := allocationtest.New(t, "t4-4", allocation.Config{API: apis.APIDRA})
	devices := []allocation.ClaimDevice{{Request: "gpu", UUID: node.Machine().GPUs[0].UUID}}
	claim := allocation.Claim{UID: "uid", Namespace: "default", Name: "claim", Devices: devices}
	require.NoError(t, node.PrepareClaim(claim))
	return node
}

func isClaimCollected(t *testing.T, node *allocationtest.Node, client *fake.Clientset) bool {
	informer := &PodInformer{Client: client.CoreV1(), NodeName: podinfotest.NodeName, Manager: node.Manager}
	informer.collectUnusedClaims(t.Context())
	return node.GetSnapshot().AllocatedGPUs == 0
}

func TestCollectUnusedClaimsByPodInAPI(t *testing.T) {
	templatePod := podinfotest.New("a")
	templatePod.Status.ResourceClaimStatuses = []v1.PodResourceClaimStatus{{ResourceClaimName: new("claim")}}
	extendedResourcePod := podinfotest.New("a")
	extendedResourcePod.Status.ExtendedResourceClaimStatus = &v1.PodExtendedResourceClaimStatus{
		ResourceClaimName: "claim",
	}
	testCases := []struct {
		name     string
		pod      podinfotest.Pod
		expected bool
	}{
		{"unrelated pod", podinfotest.NewGPUPod("a", 1), true},
		{"terminated pod", newClaimPod().WithPhase(v1.PodSucceeded), true},
		{"pod of another namespace", newClaimPod().WithNamespace("other"), true},
		{"pod that the informer has not delivered", newClaimPod(), false},
		{"claim from a template", templatePod, false},
		{"claim for an extended resource", extendedResourcePod, false},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := newNodeWithClaim(t)
			node.ReconnectRuntime()
			assert.Equal(t, testCase.expected, isClaimCollected(t, node, fake.NewClientset(testCase.pod.Pod)))
		})
	}
}

func TestCollectUnusedClaimsWaitsForRuntimeAndAPIServer(t *testing.T) {
	node := newNodeWithClaim(t)
	client := fake.NewClientset()
	assert.False(t, isClaimCollected(t, node, client), "the running containers are unknown before Synchronize")

	container := node.RunPod(newClaimPod())
	node.DeletePod(newClaimPod())
	node.RestartAgent(new(node.GetCheckpoint()))
	assert.False(t, isClaimCollected(t, node, client), "the container of the deleted pod is running")

	node.StopContainer(container, allocation.ExitFailed)
	unreachableClient := fake.NewClientset()
	unreachableClient.PrependReactor("list", "pods", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("connection refused")
	})
	assert.False(t, isClaimCollected(t, node, unreachableClient))
	assert.True(t, isClaimCollected(t, node, client))
}
