package dra

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// newDriverClient connects to the node's DRA plugin socket. Tests call the driver directly, because kubelet cannot
// be made to repeat a call.
func (f draFixture) newDriverClient(nodeName string) drapb.DRAPluginClient {
	socketPath := f.GetNode(nodeName).ResolvePath("/var/lib/kubelet/plugins/" + apis.DriverName + "/dra.sock")
	connection, err := grpc.NewClient("unix://"+socketPath, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(f, err)
	f.Cleanup(func() { assert.NoError(f, connection.Close()) })
	return drapb.NewDRAPluginClient(connection)
}

// resyncUntilRunning updates an annotation of the named pod until the pod is running. If the pod arrives before
// kubelet has registered a restarted driver, kubelet retries only after a minute or more, or when the pod changes.
func (f draFixture) resyncUntilRunning(podName string) {
	f.Helper()
	f.WaitUntil("pod "+podName+" is running", func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"resync-time":"%d"}}}`, time.Now().Unix())
		pod, err := f.Pods().Patch(ctx, podName, types.MergePatchType, patch, metav1.PatchOptions{})
		if err != nil {
			return err
		}
		return framework.CheckCondition(pod.Status.Phase == v1.PodRunning, "pod status: %+v", pod.Status)
	})
}

func TestPrepareIsIdempotentAcrossAgentRestart(t *testing.T) {
	fixture := setUpTest(t)
	gpu := fixture.getNodeMachine(nvlinkNode).GPUs[6]
	claimUID := string(fixture.createClaim("shared", 6).UID)
	claims := []*drapb.Claim{{Namespace: fixture.Namespace, Name: "shared", Uid: claimUID}}
	fixture.StartPod("before-restart", WithHostnameSelector(nvlinkNode), withClaim("shared"))
	assertPrepareSucceeds := func() {
		request := &drapb.NodePrepareResourcesRequest{Claims: claims}
		response, err := fixture.newDriverClient(nvlinkNode).NodePrepareResources(t.Context(), request)
		require.NoError(t, err)
		result := response.GetClaims()[claimUID]
		require.Len(t, result.GetDevices(), 1, result.GetError())
		assert.Equal(t, []string{cdi.FormatGPUDevice(gpu.UUID)}, result.GetDevices()[0].GetCdiDeviceIds())
	}
	assertPrepareSucceeds()

	fixture.CrashAgent(fixture.GetNode(nvlinkNode))
	fixture.WaitUntil("the restarted agent accepts DRA requests", func(ctx context.Context) error {
		_, err := fixture.newDriverClient(nvlinkNode).NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{})
		if err != nil {
			return err
		}
		return fixture.CheckAgentsAvailable(ctx)
	})
	// Kubelet does not prepare the claim again for a second pod, so the agent can pin this pod only if it has
	// restored the claim's state.
	fixture.CreatePod("after-restart", WithHostnameSelector(nvlinkNode), withClaim("shared"), WithTopologyMode("numa"))
	fixture.resyncUntilRunning("after-restart")
	report := fixture.ProbeContainer("after-restart")
	assert.Equal(t, []int{6}, report.GPUs)
	assert.Equal(t, gpu.CPUs.String(), report.CPUs)
	assertPrepareSucceeds()
	assert.Equal(t, []int{6}, fixture.ProbeContainer("before-restart").GPUs)

	// A repeated NodeUnprepareResources must succeed, and must not affect the next claim for the same GPU.
	fixture.DeleteWorkloads()
	fixture.createClaim("next", 6)
	fixture.StartPod("next", WithHostnameSelector(nvlinkNode), withClaim("next"))
	request := &drapb.NodeUnprepareResourcesRequest{Claims: claims}
	response, err := fixture.newDriverClient(nvlinkNode).NodeUnprepareResources(t.Context(), request)
	require.NoError(t, err)
	require.Contains(t, response.GetClaims(), claimUID)
	assert.Empty(t, response.GetClaims()[claimUID].GetError())
	assert.Equal(t, []int{6}, fixture.ProbeContainer("next").GPUs)
}

func TestPrepareRejectsOnlyUnknownOrUnhealthyDevices(t *testing.T) {
	fixture := setUpTest(t)
	devices := fixture.waitForDevices(nvlinkNode, 8)
	restoreMachine := fixture.EditMachine(fixture.GetNode(nvlinkNode), func(machine *topology.Machine) {
		machine.GPUs[3].Fault = "Xid 79"
	})
	defer restoreMachine()
	assert.NotContains(t, fixture.waitForDevices(nvlinkNode, 7), 3)

	createPodWithDevice := func(name, deviceName string) {
		fixture.createAllocatedClaim(name, nvlinkNode, deviceName)
		fixture.CreatePod(name, WithHostnameSelector(nvlinkNode), withClaim(name))
	}
	testCases := []struct{ name, deviceName, expectedError string }{
		{"unknown", "gpu-unknown", "gpu-unknown of pool nvlink is not a GPU of node nvlink"},
		{"unhealthy", devices[3].Name, "is unhealthy: Xid 79"},
	}
	for _, testCase := range testCases {
		createPodWithDevice(testCase.name, testCase.deviceName)
	}
	createPodWithDevice("healthy", devices[2].Name)
	assert.Equal(t, []int{2}, fixture.probeRunningPod("healthy").GPUs)
	for _, testCase := range testCases {
		fixture.RunSubtest(testCase.name, func(t *testing.T, fixture *framework.Fixture) {
			assert.Contains(t, fixture.WaitForEvent(testCase.name, reasonPrepareFailed), testCase.expectedError)
			fixture.AssertNeverStarted(testCase.name)
		})
	}
	fixture.DeleteWorkloads()
}
