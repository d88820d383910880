package nri_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestCreateContainerWithAllocationError(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod := podinfotest.NewGPUPod("a", 2).WithTopologyMode("link-strict")
	fixture.plugin.Manager.SetPod(pod.ToPodInfo())

	_, err := fixture.sendCreateContainer(pod, newContainer(pod, "main"))
	require.ErrorContains(t, err, "NVLink")
	assert.Contains(t, fixture.receiveEvent(), "Warning GPUsRefused")
}

func TestCreateContainerFetchesUnknownPodOnce(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod := podinfotest.NewGPUPod("a", 1).WithContainer("second", podinfotest.NewGPULimit(1))
	fixture.addAPIServerPod(pod)

	for _, container := range pod.Spec.Containers {
		response, err := fixture.sendCreateContainer(pod, newContainer(pod, container.Name))
		require.NoError(t, err)
		assert.Len(t, listCDIDevices(response.GetAdjust()), 1)
	}
	assert.EqualValues(t, 1, fixture.fetchCount.Load())
}

func TestCreateContainerWithUnreachableAPIServer(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})

	staticPod := newCPUPod("static").WithAnnotation("kubernetes.io/config.source", "file")
	_, err := fixture.sendCreateContainer(staticPod, newContainer(staticPod, "main"))
	require.NoError(t, err)
	assert.Zero(t, fixture.fetchCount.Load(), "a static pod must not be fetched, because it may be the API server")

	cpuPod := newCPUPod("cpu")
	_, err = fixture.sendCreateContainer(cpuPod, newContainer(cpuPod, "main"))
	require.NoError(t, err)

	gpuPod := podinfotest.NewGPUPod("gpu", 1)
	_, err = fixture.sendCreateContainer(gpuPod, newContainer(gpuPod, "main"))
	assert.ErrorContains(t, err, "cannot read the pod's GPU request")
}

func TestCreateContainerWithDisconnectedPlugin(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	assert.Empty(t, listCDIDevices(fixture.createMainContainer(newCPUPod("cpu"))))

	gpuPod := podinfotest.NewGPUPod("gpu", 1)
	_, err := fixture.sendCreateContainer(gpuPod, newContainer(gpuPod, "main"))
	assert.ErrorContains(t, err, apis.PluginName)
}

// disconnectingFetcher closes the plugin's connection during a CreateContainer
// request, and blocks that request until the unblock channel is closed.
type disconnectingFetcher struct {
	disconnect context.CancelFunc
	unblock    <-chan struct{}
}

func (f disconnectingFetcher) FetchPod(context.Context, string, string, types.UID) error {
	f.disconnect()
	<-f.unblock
	return nil
}

func TestCreateContainerWhenPluginDisconnectsDuringRequest(t *testing.T) {
	testCases := []struct {
		name             string
		connectValidator connectFunc
		connectPlugin    func(*nri.Plugin, context.Context, string) (<-chan struct{}, error)
		expectedError    string
	}{
		{
			name:             "rejected by the failure policy",
			connectValidator: nri.ConnectValidator,
			connectPlugin:    (*nri.Plugin).Connect,
			expectedError:    "failed to handle CreateContainer request",
		},
		{
			name:             "rejected by the adjustment validator",
			connectValidator: nri.ConnectValidatorToLegacyRuntime,
			connectPlugin:    (*nri.Plugin).ConnectWithoutFailurePolicy,
			expectedError:    "timed out or disconnected",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
			pluginCtx, disconnect := context.WithCancel(t.Context())
			unblock := make(chan struct{})
			defer close(unblock)
			fixture.plugin.Pods = disconnectingFetcher{disconnect: disconnect, unblock: unblock}
			fixture.connectPlugin(testCase.connectValidator)
			fixture.connectPlugin(func(_ context.Context, socketPath string) (<-chan struct{}, error) {
				return testCase.connectPlugin(fixture.plugin, pluginCtx, socketPath)
			})

			gpuPod := podinfotest.NewGPUPod("gpu", 1).WithAnnotation(apis.AnnotationAllocation, "forged")
			_, err := fixture.sendCreateContainer(gpuPod, newContainer(gpuPod, "main"))
			require.ErrorContains(t, err, testCase.expectedError)

			// Only the interrupted request fails.
			assert.Empty(t, listCDIDevices(fixture.createMainContainer(newCPUPod("cpu"))))
		})
	}
}

func TestCreateContainerWithExternalAllocation(t *testing.T) {
	devicePluginPod := podinfotest.New("external").WithContainer("main", podinfotest.NewLimit(apis.ResourceGPU, 1))
	testCases := []struct {
		name                      string
		pod                       podinfotest.Pod
		hasConflict               bool
		hasDevicePluginAllocation bool
		cdiDevices                []*api.CDIDevice
	}{
		{name: "running device plugin", pod: devicePluginPod, hasConflict: true},
		{name: "stopped device plugin", pod: devicePluginPod, hasDevicePluginAllocation: true},
		{
			name:       "NVIDIA DRA driver",
			pod:        podinfotest.New("external").WithClaimContainer("main", "c", ""),
			cdiDevices: []*api.CDIDevice{{Name: "k8s.gpu.nvidia.com/claim=c-gpu-0"}},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
			fixture.hasConflict.Store(testCase.hasConflict)
			fixture.hasDevicePluginAllocation.Store(testCase.hasDevicePluginAllocation)
			container := newContainer(testCase.pod, "main", "NVIDIA_VISIBLE_DEVICES=GPU-external")
			container.CDIDevices = testCase.cdiDevices

			adjustment := fixture.createContainer(testCase.pod, container).GetAdjust()
			assert.Empty(t, listCDIDevices(adjustment))
			assert.Empty(t, listEnv(adjustment))

			blockedPod := podinfotest.NewGPUPod("blocked", 1)
			fixture.plugin.Manager.SetPod(blockedPod.ToPodInfo())
			_, err := fixture.sendCreateContainer(blockedPod, newContainer(blockedPod, "main"))
			assert.ErrorContains(t, err, "default/external has GPUs that gpu-affinity did not allocate")
		})
	}
}

func TestCPUSetUpdatesInHookResponses(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	sharedPod := newCPUPod("shared")
	exclusivePod := allocationtest.NewPinnedPod("exclusive", 1, 2)
	fixture.createMainContainer(sharedPod)

	createResponse := fixture.createContainer(exclusivePod, newContainer(exclusivePod, "main"))
	require.Equal(t, []string{"shared:1-23,25-47"}, formatCPUSetUpdates(createResponse.GetUpdate()))
	assert.True(t, createResponse.GetUpdate()[0].GetIgnoreFailure())

	require.NoError(t, fixture.runtime.PostStartContainer(t.Context(), &api.PostStartContainerRequest{
		Pod:       newSandbox(sharedPod),
		Container: newContainer(sharedPod, "main"),
	}))
	assert.Equal(t, "shared", receiveValue(t, fixture.updatedContainerIDs),
		"a container whose cpuset changed before it started must be updated again")

	updateResponse, err := fixture.runtime.UpdateContainer(t.Context(), &api.UpdateContainerRequest{
		Pod:            newSandbox(exclusivePod),
		Container:      newContainer(exclusivePod, "main"),
		LinuxResources: newCPUResources(4),
	})
	require.NoError(t, err)
	expectedUpdates := []string{"shared:2-23,26-47", "exclusive:0-1,24-25"}
	assert.Equal(t, expectedUpdates, formatCPUSetUpdates(updateResponse.GetUpdate()))

	stopResponse, err := fixture.runtime.StopContainer(t.Context(), &api.StopContainerRequest{
		Pod:       newSandbox(exclusivePod),
		Container: newContainer(exclusivePod, "main"),
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"shared:0-47"}, formatCPUSetUpdates(stopResponse.GetUpdate()))
}

func TestStopContainerWithRestartPolicyOnFailure(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod := podinfotest.NewGPUPod("a", 1).WithRestartPolicy(v1.RestartPolicyOnFailure)
	// The cases are consecutive attempts of the same container.
	testCases := []struct {
		name                   string
		startedAt              int64
		exitCode               int32
		expectedAllocatedCount int
	}{
		{name: "keeps the GPU if the container never started", expectedAllocatedCount: 1},
		{name: "keeps the GPU after exit code 1", startedAt: 1, exitCode: 1, expectedAllocatedCount: 1},
		{name: "releases the GPU after exit code 0", startedAt: 1},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			container := newContainer(pod, "main")
			fixture.plugin.Manager.SetPod(pod.ToPodInfo())
			_, err := fixture.sendCreateContainer(pod, container)
			require.NoError(t, err)

			container.State = api.ContainerState_CONTAINER_STOPPED
			container.StartedAt = testCase.startedAt
			container.ExitCode = testCase.exitCode
			request := &api.StopContainerRequest{Pod: newSandbox(pod), Container: container}
			_, err = fixture.runtime.StopContainer(t.Context(), request)
			require.NoError(t, err)
			assert.Equal(t, testCase.expectedAllocatedCount, fixture.plugin.Manager.GetSnapshot().AllocatedGPUs.Len())
		})
	}
}

func TestConnectValidatorWithMissingSocket(t *testing.T) {
	_, err := nri.ConnectValidator(t.Context(), filepath.Join(t.TempDir(), "none"))
	assert.ErrorContains(t, err, "registering "+apis.ValidatorPluginName)
}
