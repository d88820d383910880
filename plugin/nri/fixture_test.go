package nri_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	defaultvalidator "github.com/containerd/nri/plugins/default-validator"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/metrics"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// receiveTimeout limits each channel receive. It is reached only in a failing test.
const receiveTimeout = 30 * time.Second

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	m.Run()
}

// connectFunc is the signature of nri.Plugin.Connect and nri.ConnectValidator.
type connectFunc func(ctx context.Context, socketPath string) (<-chan struct{}, error)

// fixture runs the runtime side of NRI on a real socket. It also fakes
// the API server, the CRI client and the conflict detector for the plugin.
type fixture struct {
	t          *testing.T
	runtime    *adaptation.Adaptation
	plugin     *nri.Plugin
	socketPath string
	recorder   *record.FakeRecorder

	// synchronizeResponses receives the response to each Synchronize request.
	synchronizeResponses chan []*api.ContainerUpdate
	// stoppedContainerIDs receives the argument of each StopContainer call.
	stoppedContainerIDs chan string
	// updatedContainerIDs receives the argument of each TriggerContainerUpdate call.
	updatedContainerIDs chan string

	fetchCount                atomic.Int32
	hasConflict               atomic.Bool
	hasDevicePluginAllocation atomic.Bool

	// mutex protects the following fields.
	mutex sync.Mutex
	// apiServerPods has the pods that FetchPod can get. For any other pod, the API server is unreachable.
	apiServerPods map[types.UID]podinfotest.Pod
	sandboxes     []*api.PodSandbox
	containers    []*api.Container
}

// newFixture returns a fixture to which no plugin is connected.
func newFixture(t *testing.T, presetName string, config allocation.Config, options nri.Options) *fixture {
	// t.TempDir includes the test name, which can exceed the limit of about 100 bytes on a socket path.
	directory, err := os.MkdirTemp("", "nri")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(directory)) })
	fixture := &fixture{
		t:                    t,
		socketPath:           filepath.Join(directory, "nri.sock"),
		recorder:             record.NewFakeRecorder(100),
		synchronizeResponses: make(chan []*api.ContainerUpdate, 1),
		stoppedContainerIDs:  make(chan string, 10),
		updatedContainerIDs:  make(chan string, 10),
		apiServerPods:        map[types.UID]podinfotest.Pod{},
	}
	fixture.plugin = &nri.Plugin{
		Options:        options,
		Manager:        allocation.NewManager(presets.NewMachine(presetName), config),
		Pods:           fixture,
		Runtime:        fixture,
		Conflicts:      fixture,
		Events:         fixture.recorder,
		Metrics:        metrics.New(),
		OnSynchronized: func() {},
	}
	failOnUnsolicitedUpdate := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
		t.Error("the plugin sent an unsolicited container update, which can deadlock containerd")
		return nil, nil
	}
	fixture.runtime, err = adaptation.New("containerd", "2.2.0", fixture.synchronizePlugin, failOnUnsolicitedUpdate,
		adaptation.WithSocketPath(fixture.socketPath),
		adaptation.WithPluginPath(directory),
		adaptation.WithPluginConfigPath(directory),
		adaptation.WithDefaultValidator(&defaultvalidator.DefaultValidatorConfig{Enable: true}),
	)
	require.NoError(t, err)
	require.NoError(t, fixture.runtime.Start())
	t.Cleanup(fixture.runtime.Stop)
	receiveValue(t, fixture.synchronizeResponses)
	return fixture
}

// newConnectedFixture returns a fixture to which the plugin and the adjustment validator are connected.
func newConnectedFixture(t *testing.T, presetName string, config allocation.Config, options nri.Options) *fixture {
	fixture := newFixture(t, presetName, config, options)
	fixture.connectPlugin(nri.ConnectValidator)
	fixture.connectPlugin(fixture.plugin.Connect)
	return fixture
}

func receiveValue[T any](t *testing.T, channel <-chan T) T {
	t.Helper()
	var value T
	select {
	case value = <-channel:
	case <-time.After(receiveTimeout):
		t.Fatalf("timed out after %s waiting for a value of type %T", receiveTimeout, value)
	}
	return value
}

func (f *fixture) synchronizePlugin(ctx context.Context, sendRequest adaptation.SyncCB) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	updates, err := sendRequest(ctx, f.sandboxes, f.containers)
	f.synchronizeResponses <- updates
	return err
}

// connectPlugin waits until the runtime has registered the plugin, and returns the plugin's Synchronize response.
func (f *fixture) connectPlugin(connect connectFunc) []*api.ContainerUpdate {
	_, err := connect(f.t.Context(), f.socketPath)
	require.NoError(f.t, err)
	updates := receiveValue(f.t, f.synchronizeResponses)
	f.runtime.BlockPluginSync().Unblock()
	return updates
}

// addAPIServerPod makes pod available to FetchPod, without adding it to the allocation.Manager.
func (f *fixture) addAPIServerPod(pod podinfotest.Pod) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.apiServerPods[pod.UID] = pod
}

func (f *fixture) FetchPod(_ context.Context, _, _ string, uid types.UID) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.fetchCount.Add(1)
	pod, found := f.apiServerPods[uid]
	if !found {
		return errors.New("connection refused")
	}
	f.plugin.Manager.SetPod(pod.ToPodInfo())
	return nil
}

func (f *fixture) StopContainer(_ context.Context, containerID string) error {
	f.stoppedContainerIDs <- containerID
	return nil
}

func (f *fixture) TriggerContainerUpdate(_ context.Context, containerID string) error {
	f.updatedContainerIDs <- containerID
	return nil
}

func (f *fixture) HasConflict() bool { return f.hasConflict.Load() }

// HasDevicePluginAllocation reports an allocation only for the pod "external".
func (f *fixture) HasDevicePluginAllocation(podUID types.UID) bool {
	return podUID == "external" && f.hasDevicePluginAllocation.Load()
}

// sendCreateContainer sends a CreateContainer request, without adding pod to the allocation.Manager first.
func (f *fixture) sendCreateContainer(
	pod podinfotest.Pod, container *api.Container,
) (*api.CreateContainerResponse, error) {
	request := &api.CreateContainerRequest{Pod: newSandbox(pod), Container: container}
	return f.runtime.CreateContainer(f.t.Context(), request)
}

// createContainer adds pod to the allocation.Manager, as the informer does, and requires CreateContainer to succeed.
func (f *fixture) createContainer(pod podinfotest.Pod, container *api.Container) *api.CreateContainerResponse {
	f.t.Helper()
	f.plugin.Manager.SetPod(pod.ToPodInfo())
	response, err := f.sendCreateContainer(pod, container)
	require.NoError(f.t, err)
	return response
}

// createMainContainer calls createContainer for the container "main", and returns its adjustment.
func (f *fixture) createMainContainer(pod podinfotest.Pod, env ...string) *api.ContainerAdjustment {
	f.t.Helper()
	return f.createContainer(pod, newContainer(pod, "main", env...)).GetAdjust()
}

// addExistingContainer adds pod to the allocation.Manager, and container to subsequent Synchronize requests.
func (f *fixture) addExistingContainer(pod podinfotest.Pod, container *api.Container) {
	f.plugin.Manager.SetPod(pod.ToPodInfo())
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.sandboxes = append(f.sandboxes, newSandbox(pod))
	f.containers = append(f.containers, container)
}

func (f *fixture) receiveEvent() string {
	f.t.Helper()
	return receiveValue(f.t, f.recorder.Events)
}

func (f *fixture) getUUID(gpuIndex int) string { return f.plugin.Manager.Machine().GPUs[gpuIndex].UUID }

// newCPUPod returns a pod whose only container, "main", requests no GPU.
func newCPUPod(name string) podinfotest.Pod { return podinfotest.New(name).WithContainer("main") }

func newSandbox(pod podinfotest.Pod) *api.PodSandbox {
	annotations := map[string]string{"kubernetes.io/config.source": "api"}
	maps.Copy(annotations, pod.Annotations)
	return &api.PodSandbox{
		Id:          pod.Name,
		Uid:         string(pod.UID),
		Namespace:   pod.Namespace,
		Name:        pod.Name,
		Annotations: annotations,
	}
}

// newContainer returns a running container of pod. Its ID is "<pod>/<name>", or "<pod>" if name is "main".
func newContainer(pod podinfotest.Pod, name string, env ...string) *api.Container {
	cpuCount := pod.Spec.Containers[0].Resources.Limits.Cpu().Value()
	return &api.Container{
		Id:           strings.TrimSuffix(pod.Name+"/"+name, "/main"),
		PodSandboxId: pod.Name,
		Name:         name,
		Env:          env,
		State:        api.ContainerState_CONTAINER_RUNNING,
		Linux:        &api.LinuxContainer{Resources: newCPUResources(cpuCount)},
	}
}

// newCPUResources returns the cgroup settings that kubelet computes for a CPU request and limit of cpuCount.
func newCPUResources(cpuCount int64) *api.LinuxResources {
	return &api.LinuxResources{Cpu: &api.LinuxCPU{
		Shares: api.UInt64(max(2, 1024*cpuCount)),
		Quota:  api.Int64(100000 * cpuCount),
		Period: api.UInt64(100000),
	}}
}

func listCDIDevices(adjustment *api.ContainerAdjustment) []string {
	var names []string
	for _, device := range adjustment.GetCDIDevices() {
		names = append(names, device.GetName())
	}
	return names
}

// listEnv formats each environment variable in adjustment as "<name>=<value>".
func listEnv(adjustment *api.ContainerAdjustment) []string {
	var entries []string
	for _, variable := range adjustment.GetEnv() {
		entries = append(entries, variable.GetKey()+"="+variable.GetValue())
	}
	return entries
}

// formatCPUSetUpdates formats each update as "<container ID>:<cpuset>".
func formatCPUSetUpdates(updates []*api.ContainerUpdate) []string {
	var formatted []string
	for _, update := range updates {
		if update != nil {
			cpus := update.GetLinux().GetResources().GetCpu().GetCpus()
			formatted = append(formatted, update.GetContainerId()+":"+cpus)
		}
	}
	return formatted
}
