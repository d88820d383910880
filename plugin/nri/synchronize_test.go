package nri_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// newAnnotatedContainer returns a pod and its container, whose ID is "running". The container
// has a version 1 allocation annotation for a 1000 MiB share of GPU 2 of the t4-4 preset.
func newAnnotatedContainer(t *testing.T) (podinfotest.Pod, *api.Container) {
	golden, err := os.ReadFile("testdata/allocation-annotation-v1.json")
	require.NoError(t, err)
	pod := podinfotest.NewGPUPod("running", 1, podinfotest.NewGPUMemoryLimit(1000))
	container := newContainer(pod, "main")
	container.Annotations = map[string]string{apis.AnnotationAllocation: string(golden)}
	return pod, container
}

func TestSynchronizeWithVersion1Annotation(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	fixture.addExistingContainer(newAnnotatedContainer(t))
	fixture.connectPlugin(fixture.plugin.Connect)

	expected := []allocation.ContainerAllocation{{
		GPUs:      []string{fixture.getUUID(2)},
		MemoryMiB: 1000,
		Cores:     10,
		Trusted:   true,
		Container: "main",
		Indexes:   topology.NewGPUSet(2),
		Committed: true,
	}}
	assert.Equal(t, expected, fixture.plugin.Manager.GetSnapshot().Pods[0].Allocations)
}

func TestSynchronizeStopsContainerWithForgedAnnotation(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod, container := newAnnotatedContainer(t)
	container.Id = "different-id"
	fixture.addExistingContainer(pod, container)
	fixture.connectPlugin(fixture.plugin.Connect)

	assert.Equal(t, "different-id", receiveValue(t, fixture.stoppedContainerIDs))
	assert.Contains(t, fixture.receiveEvent(), "StartedWithoutGPUs")
	assert.False(t, fixture.plugin.Manager.GetSnapshot().AllocatedGPUs.Has(2))
}

func TestSynchronizeWithUnlistedSandbox(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod, container := newAnnotatedContainer(t)
	container.PodSandboxId = "unlisted"
	container.Labels = map[string]string{"io.kubernetes.pod.uid": string(pod.UID)}
	fixture.addExistingContainer(pod, container)
	fixture.connectPlugin(fixture.plugin.Connect)

	assert.Equal(t, topology.NewGPUSet(2), fixture.plugin.Manager.GetSnapshot().AllocatedGPUs)
}

func TestSynchronizeWith1000Containers(t *testing.T) {
	exclusivePod := allocationtest.NewPinnedPod("exclusive", 2, 2)
	beforeRestart := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	adjustment := beforeRestart.createMainContainer(exclusivePod)
	container := newContainer(exclusivePod, "main")
	container.Annotations = adjustment.GetAnnotations()
	container.Linux.Resources.Cpu.Cpus = adjustment.GetLinux().GetResources().GetCpu().GetCpus()

	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	fixture.addExistingContainer(exclusivePod, container)
	var expectedUpdates []string
	for i := range 999 {
		pod := newCPUPod(fmt.Sprint("shared", i))
		fixture.addExistingContainer(pod, newContainer(pod, "main"))
		expectedUpdates = append(expectedUpdates, pod.Name+":1-23,25-47")
	}
	fixture.connectPlugin(nri.ConnectValidator)
	actualUpdates := formatCPUSetUpdates(fixture.connectPlugin(fixture.plugin.Connect))
	slices.Sort(expectedUpdates)
	slices.Sort(actualUpdates)
	assert.Equal(t, expectedUpdates, actualUpdates)

	expectedDevices := []string{cdi.FormatGPUDevice(fixture.getUUID(2)), cdi.FormatGPUDevice(fixture.getUUID(3))}
	assert.Equal(t, expectedDevices, listCDIDevices(fixture.createMainContainer(podinfotest.NewGPUPod("next", 2))))
}

func TestSynchronizeRestoresKnownKeysOfNewerAnnotation(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	pod := podinfotest.NewGPUPod("running", 1).WithContainer("no-gpu")
	fixture.addExistingContainer(pod,
		withAnnotationKeys(newContainer(pod, "main"), `"version":2,"newKey":{},"gpus":["`+fixture.getUUID(2)+`"]`))
	fixture.addExistingContainer(pod, withAnnotationKeys(newContainer(pod, "no-gpu"), `"version":2`))
	staticPod := newCPUPod("static").WithAnnotation("kubernetes.io/config.source", "file")
	fixture.addExistingContainer(staticPod, withAnnotationKeys(newContainer(staticPod, "main"), `"version":2`))
	fixture.plugin.Manager.RemovePod(staticPod.ToPodInfo())
	fixture.connectPlugin(fixture.plugin.Connect)

	snapshot := fixture.plugin.Manager.GetSnapshot()
	assert.Equal(t, topology.NewGPUSet(2), snapshot.AllocatedGPUs)
	assert.NoError(t, snapshot.GetUnavailableReason())
}

// withAnnotationKeys gives container an allocation annotation with its own ID and the JSON members in keys.
func withAnnotationKeys(container *api.Container, keys string) *api.Container {
	annotation := fmt.Sprintf(`{%s,"container":%q}`, keys, container.GetId())
	container.Annotations = map[string]string{apis.AnnotationAllocation: annotation}
	return container
}

func TestSynchronizeBlocksAllocationWithUnreadableAnnotation(t *testing.T) {
	const uuid = `"GPU-9f2dd626-2079-0287-23d1-313ae58bacfd"`
	testCases := []struct {
		name, keys   string
		isPodDeleted bool
	}{
		{name: "renamed key", keys: `"version":2,"devices":[` + uuid + `]`},
		{name: "renamed key and deleted pod", keys: `"version":2,"devices":[` + uuid + `]`, isPodDeleted: true},
		{name: "changed type", keys: `"version":2,"gpus":[{"uuid":` + uuid + `}]`},
		{name: "changed type of the version", keys: `"version":"2.0","gpus":[` + uuid + `]`},
		{name: "changed GPU identifier", keys: `"version":2,"gpus":["0000:48:00.0"]`},
		{name: "share that differs from the spec", keys: `"version":2,"gpus":[` + uuid + `],"memoryMiB":5`},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
			manager := fixture.plugin.Manager
			pod := podinfotest.NewGPUPod("running", 1)
			container := withAnnotationKeys(newContainer(pod, "main"), testCase.keys)
			fixture.addExistingContainer(pod, container)
			if testCase.isPodDeleted {
				manager.RemovePod(pod.ToPodInfo())
			}
			fixture.connectPlugin(nri.ConnectValidator)
			fixture.connectPlugin(fixture.plugin.Connect)

			snapshot := manager.GetSnapshot()
			for _, status := range snapshot.Pods {
				assert.NoError(t, snapshot.GetPendingReason(status), "a running pod is not pending")
			}
			nextPod := podinfotest.NewGPUPod("next", 1)
			manager.SetPod(nextPod.ToPodInfo())
			_, err := fixture.sendCreateContainer(nextPod, newContainer(nextPod, "main"))
			require.ErrorContains(t, err, "default/running has an allocation annotation that this release cannot read")
			assert.Contains(t, fixture.receiveEvent(), "GPUsRefused")
			assert.Empty(t, fixture.stoppedContainerIDs)

			manager.HandleContainerExit(container.GetId(), allocation.ExitFailed)
			manager.RemovePod(pod.ToPodInfo())
			assert.Len(t, listCDIDevices(fixture.createMainContainer(nextPod)), 1)
		})
	}
}

func TestMutatedPodKeepsGPUsOfStoppedDevicePlugin(t *testing.T) {
	fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	fixture.hasDevicePluginAllocation.Store(true)
	pod := podinfotest.NewGPUPod("external", 1)
	container := newContainer(pod, "main", "NVIDIA_VISIBLE_DEVICES=GPU-external")
	fixture.addExistingContainer(pod, container)
	assertIsExternal := func() {
		t.Helper()
		snapshot := fixture.plugin.Manager.GetSnapshot()
		assert.ErrorContains(t, snapshot.GetUnavailableReason(), "default/external has GPUs that gpu-affinity did not")
		assert.NoError(t, snapshot.GetPendingReason(snapshot.Pods[0]))
		assert.Empty(t, fixture.stoppedContainerIDs)
	}
	fixture.connectPlugin(nri.ConnectValidatorToLegacyRuntime)
	fixture.connectPlugin(fixture.plugin.Connect)
	assertIsExternal()

	// Kubelet restarts the container with the device plugin's GPUs.
	adjustment := fixture.createContainer(pod, container).GetAdjust()
	assert.Empty(t, listCDIDevices(adjustment))
	assert.Empty(t, listEnv(adjustment))
	assertIsExternal()

	container.Annotations = adjustment.GetAnnotations()
	_, err := fixture.plugin.Synchronize(t.Context(), fixture.sandboxes, fixture.containers)
	require.NoError(t, err)
	assertIsExternal()
}

// The manager has never blocked allocation for this pod, so the device plugin's GPUs can belong to another pod.
func TestMutatedPodThatNeverRanIgnoresStoppedDevicePlugin(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	fixture.hasDevicePluginAllocation.Store(true)
	pod := podinfotest.NewGPUPod("external", 1)
	response := fixture.createContainer(pod, newContainer(pod, "main", "NVIDIA_VISIBLE_DEVICES=GPU-external"))
	assert.Len(t, listCDIDevices(response.GetAdjust()), 1)
	assert.NoError(t, fixture.plugin.Manager.GetSnapshot().GetUnavailableReason())
}

func TestSynchronizeKeepsCPUSetOfEarlierPlugin(t *testing.T) {
	testCases := []struct {
		name, cpus string
		pod        podinfotest.Pod
	}{
		{"pinned GPU container", "10-13", allocationtest.NewPinnedPod("a", 1, 2)},
		{"container without GPUs", "10-13", newCPUPod("a")},
		{"cpuset that has all CPUs", "0-47", newCPUPod("a")},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			beforeRestart := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
			container := newContainer(testCase.pod, "main")
			container.Linux.Resources.Cpu.Cpus = testCase.cpus
			container.Annotations = beforeRestart.createContainer(testCase.pod, container).GetAdjust().GetAnnotations()

			fixture := newFixture(t, "t4-4", allocation.Config{}, nri.Options{})
			fixture.addExistingContainer(testCase.pod, container)
			fixture.connectPlugin(nri.ConnectValidator)
			assert.Empty(t, formatCPUSetUpdates(fixture.connectPlugin(fixture.plugin.Connect)))
			exclusivePod := allocationtest.NewPinnedPod("exclusive", 1, 2)
			response := fixture.createContainer(exclusivePod, newContainer(exclusivePod, "main"))
			assert.Empty(t, formatCPUSetUpdates(response.GetUpdate()))
		})
	}
}
