package allocation_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// newClaim returns a claim in the default namespace with one request, "r<index>", for each of gpuIndexes.
func newClaim(node *allocationtest.Node, name string, gpuIndexes ...int) allocation.Claim {
	claim := allocation.Claim{UID: types.UID(name), Namespace: "default", Name: name}
	for _, gpuIndex := range gpuIndexes {
		claim.Devices = append(claim.Devices, allocation.ClaimDevice{
			Request: fmt.Sprintf("r%d/first", gpuIndex),
			UUID:    node.Machine().GPUs[gpuIndex].UUID,
		})
	}
	return claim
}

func TestAllocateContainerWithClaim(t *testing.T) {
	node := allocationtest.New(t, "dgx-h100", allocation.Config{API: apis.APIDRA})
	require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 4, 5)))
	pod := podinfotest.New("a").
		WithClaimContainer("all-requests", "claim", "").
		WithClaimContainer("one-request", "claim", "r5").
		WithTopologyMode("numa").
		WithAnnotation(apis.AnnotationNIC, "near")

	container := node.RunPod(pod)
	assert.True(t, container.Result.Claimed)
	assert.Equal(t, []string{"mlx5_4", "mlx5_5"}, container.Result.NICs)
	assert.Equal(t, getNUMANodeCPUs(node, 1), node.GetCPUs(container))
	assert.Equal(t, topology.NewGPUSet(5), node.StartContainer(pod, "one-request").Result.Indexes)

	sameNamespace := node.RunPod(podinfotest.New("b").WithClaimContainer("main", "claim", ""))
	assert.Equal(t, container.Result.GPUs, sameNamespace.Result.GPUs, "two pods can share a claim")
	otherNamespace := node.RunPod(podinfotest.New("c").WithNamespace("other").WithClaimContainer("main", "claim", ""))
	assert.Empty(t, otherNamespace.Result.GPUs, "a claim name must not match across namespaces")
}

func TestPrepareAndUnprepareClaimAreIdempotent(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{API: apis.APIDRA})
	for range 2 {
		require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 1)))
		node.RestartAgent(new(node.GetCheckpoint()))
		assert.Equal(t, topology.NewGPUSet(1), node.GetSnapshot().AllocatedGPUs)
	}
	for range 2 {
		node.UnprepareClaim("claim")
		assert.Zero(t, node.GetSnapshot().AllocatedGPUs)
	}
}

func TestPrepareClaimWithUnavailableGPU(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.RunPodOnGPUs("extended-resource", 0)
	node.SetUnhealthyGPUs(2)
	require.NoError(t, node.PrepareClaim(newClaim(node, "first", 1)))

	testCases := []struct {
		name          string
		claim         allocation.Claim
		expectedError string
	}{
		{"allocated to a pod", newClaim(node, "claim", 0, 3), "default/extended-resource"},
		{"prepared for another claim", newClaim(node, "claim", 1, 3), "default/first"},
		{"unhealthy", newClaim(node, "claim", 2, 3), "Xid 79"},
		{
			name:          "unknown UUID",
			claim:         allocation.Claim{UID: "claim", Devices: []allocation.ClaimDevice{{UUID: "GPU-x"}}},
			expectedError: "not a GPU of this node",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			assert.ErrorContains(t, node.PrepareClaim(testCase.claim), testCase.expectedError)
		})
	}

	t.Run("admin access allocates no GPU", func(t *testing.T) {
		adminClaim := newClaim(node, "admin", 0, 3)
		for i := range adminClaim.Devices {
			adminClaim.Devices[i].AdminAccess = true
		}
		require.NoError(t, node.PrepareClaim(adminClaim))
		assert.Equal(t, topology.NewGPUSet(3), node.GetSnapshot().FreeGPUs)
	})
}

func TestPrepareClaimAfterRestartWithoutCheckpoint(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{API: apis.APIDRA})
	require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 1)))
	node.RunPod(podinfotest.New("a").WithClaimContainer("main", "claim", ""))
	node.RestartAgent(nil)
	require.ErrorContains(t, node.PrepareClaim(newClaim(node, "other", 1)), "default/a")
	assert.NoError(t, node.PrepareClaim(newClaim(node, "claim", 1)))
}

func TestAllocateContainerWithClaimViolatingStrictMode(t *testing.T) {
	testCases := []struct {
		mode, annotationKey, expectedRemedy string
	}{
		{"link-strict", apis.AnnotationTopologyMode, "nvlinkGroup"},
		{"numa-strict", apis.AnnotationTopologyMode, "numaNode"},
		{"near-strict", apis.AnnotationNIC, "nic-local"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.mode, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{API: apis.APIDRA})
			require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 1, 2)))
			pod := podinfotest.New("a").
				WithClaimContainer("main", "claim", "").
				WithAnnotation(testCase.annotationKey, testCase.mode)
			node.AddPods(pod)
			_, err := node.TryStartContainer(pod, "main")
			assert.ErrorContains(t, err, testCase.expectedRemedy)
		})
	}
}

func TestAPIChangeWaitsForExistingAllocations(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	running := node.RunPod(podinfotest.NewGPUPod("running", 1))
	reservedPod := podinfotest.NewGPUPod("reserved", 1)
	newPod := podinfotest.NewGPUPod("new", 1)
	node.AddPods(reservedPod)

	node.UpdateConfig(allocation.Config{API: apis.APIDRA})
	node.AddPods(newPod)
	assert.ErrorContains(t, node.GetPodStatus(newPod).AllocationError, "through DRA")
	node.TerminatePod(running)
	assert.ErrorContains(t, node.GetSnapshot().GetUnavailableReason(), "api: dra waits")
	node.TerminatePod(node.StartContainer(reservedPod, "main"))
	assert.NoError(t, node.GetSnapshot().GetUnavailableReason())

	node.DeletePod(newPod)
	require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 0)))
	node.UpdateConfig(allocation.Config{})
	assert.ErrorContains(t, node.GetSnapshot().GetUnavailableReason(), "api: resources waits")
	node.UnprepareClaim("claim")
	assert.NoError(t, node.GetSnapshot().GetUnavailableReason())
}

func TestPrepareClaimReplacesDeletedClaimOfSameName(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{API: apis.APIDRA})
	node.ReconnectRuntime()
	require.NoError(t, node.PrepareClaim(newClaim(node, "claim", 0, 1)))
	pod := podinfotest.New("a").WithClaimContainer("main", "claim", "")
	container := node.RunPod(pod)
	node.DeletePod(pod)
	recreated := newClaim(node, "claim", 1)
	recreated.UID = "recreated"
	require.ErrorContains(t, node.PrepareClaim(recreated), "still prepared", "the container is still running")

	node.StopContainer(container, allocation.ExitFailed)
	require.NoError(t, node.PrepareClaim(recreated))
	assert.Equal(t, topology.NewGPUSet(1), node.GetSnapshot().AllocatedGPUs)
}
