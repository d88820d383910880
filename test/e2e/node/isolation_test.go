package node

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// nvidiaRuntimeConfig makes the OCI runtime at the path %q containerd's default.
const nvidiaRuntimeConfig = `
[plugins."io.containerd.cri.v1.runtime".containerd]
default_runtime_name = "nvidia"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = %q}
`

// annotationPassthroughConfig makes containerd copy a pod's allocation annotation into the OCI spec of its containers.
const annotationPassthroughConfig = `
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
pod_annotations = ["` + apis.AnnotationAllocation + `"]
`

// appendContainerdConfig restarts containerd with config appended to its drop-in file, until the test ends.
func (f nodeFixture) appendContainerdConfig(config string) {
	restoreFile := f.EditFile(f.node, cluster.DropIn, func(content string) string { return content + config })
	f.RestartContainerd(f.node)
	f.Cleanup(func() {
		f.DeleteWorkloads()
		restoreFile()
		f.RestartContainerd(f.node)
	})
}

// useNVIDIARuntime makes nvidia-container-runtime the default runtime until the test ends. It writes a CDI spec with
// which that runtime resolves NVIDIA_VISIBLE_DEVICES=all to a placeholder device node for every GPU.
func (f nodeFixture) useNVIDIARuntime() {
	device := specs.Device{Name: "all"}
	for _, gpu := range f.machine.GPUs {
		deviceNode := &specs.DeviceNode{Path: gpu.DeviceNode(), HostPath: os.DevNull}
		device.ContainerEdits.DeviceNodes = append(device.ContainerEdits.DeviceNodes, deviceNode)
	}
	spec, err := json.Marshal(specs.Spec{Version: "0.5.0", Kind: "nvidia.com/gpu", Devices: []specs.Device{device}})
	require.NoError(f, err)
	specPath := f.node.ResolvePath("/run/cdi/nvidia.json")
	require.NoError(f, os.WriteFile(specPath, spec, 0o644))
	f.Cleanup(func() { assert.NoError(f, os.Remove(specPath)) })
	f.appendContainerdConfig(fmt.Sprintf(nvidiaRuntimeConfig, nvidiaRuntimePath))
}

// The toolbox image sets NVIDIA_VISIBLE_DEVICES=all, as CUDA images do.
func TestVisibleDevicesAppliesOnlyInMonitoringNamespaces(t *testing.T) {
	fixture := setUpTest(t)
	fixture.useNVIDIARuntime()
	withAllVisible := withEnv("NVIDIA_VISIBLE_DEVICES", "all")
	fixture.CreatePod("image-env")
	fixture.CreatePod("pod-env", withAllVisible)
	fixture.StartPod("one-gpu", WithGPUs(1), withAllVisible, WithContainer("sibling"), withAllVisible)
	fixture.RunKubectl("", "debug", "one-gpu", "-q", "--image="+cluster.ToolboxImage, "--container=debug",
		"--profile=general", "--env=NVIDIA_VISIBLE_DEVICES=all")
	testCases := []struct {
		name             string
		target           string
		expectedGPUCount int
	}{
		{"set by the image", "image-env", 0},
		{"set by the pod", "pod-env", 0},
		{"container with a GPU request", "one-gpu/main", 1},
		{"sibling container", "one-gpu/sibling", 0},
		{"ephemeral container", "one-gpu/debug", 0},
	}
	for _, testCase := range testCases {
		fixture.runSubtest(testCase.name, func(t *testing.T, fixture nodeFixture) {
			assert.Equal(t, testCase.expectedGPUCount, fixture.probeGPUs(testCase.target).Len())
		})
	}

	monitoring := &framework.Fixture{T: t, Suite: fixture.Suite, Namespace: "default"}
	defer monitoring.DeleteWorkloads()
	monitoring.StartPod("dcgm")
	for _, gpu := range fixture.machine.GPUs {
		_, err := monitoring.ExecInContainer("dcgm", "cat", gpu.DeviceNode())
		assert.NoError(t, err)
	}

	// doctor must fail, because nothing overrides NVIDIA_VISIBLE_DEVICES while the agent is unavailable.
	output, err := fixture.RunDoctor(fixture.node)
	assert.Error(t, err)
	assert.Regexp(t,
		`FAIL +default runtime +nvidia, which applies NVIDIA_VISIBLE_DEVICES.*\n.*fix: +make runc the default`, output)
}

// readOCIAnnotations returns the annotations in the OCI spec of the named pod's only container.
// containerd passes these to NRI plugins as the container's annotations.
func (f nodeFixture) readOCIAnnotations(podName string) map[string]string {
	f.Helper()
	criClient := f.NewCRIClient(f.node)
	filter := &runtimeapi.ContainerFilter{
		LabelSelector: map[string]string{"io.kubernetes.pod.namespace": f.Namespace, "io.kubernetes.pod.name": podName},
	}
	list, err := criClient.ListContainers(f.Context(), &runtimeapi.ListContainersRequest{Filter: filter})
	require.NoError(f, err)
	require.Len(f, list.GetContainers(), 1)
	request := &runtimeapi.ContainerStatusRequest{ContainerId: list.GetContainers()[0].GetId(), Verbose: true}
	status, err := criClient.ContainerStatus(f.Context(), request)
	require.NoError(f, err)
	var info struct {
		RuntimeSpec struct{ Annotations map[string]string }
	}
	require.NoError(f, json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	return info.RuntimeSpec.Annotations
}

// setZeroGPUQuota creates a ResourceQuota of zero GPUs, and waits until it rejects a pod that requests only GPU memory.
func (f nodeFixture) setZeroGPUQuota() {
	f.RunKubectl("", "create", "quota", "zero-gpus", "--hard=requests."+string(apis.ResourceVGPUNumber)+"=0")
	pod := NewPod("over-quota", WithLimit(apis.ResourceVGPUMemory, "1000"))
	f.WaitUntil("the quota rejects a request for GPU memory", func(ctx context.Context) error {
		_, err := f.Pods().Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		isRejected := err != nil && strings.Contains(err.Error(), "exceeded quota")
		return framework.CheckCondition(isRejected, "expected a quota error, received %v", err)
	})
}

func TestForgedAnnotationsAllocateNoGPUsAfterAgentRestart(t *testing.T) {
	fixture := setUpTest(t)
	fixture.appendContainerdConfig(annotationPassthroughConfig)
	allUUIDs := fixture.machine.ListUUIDs(fixture.machine.AllGPUs())
	encodedUUIDs, err := json.Marshal(allUUIDs)
	require.NoError(t, err)
	forgedAllocation := `{"version":1,"gpus":` + string(encodedUUIDs) + `}`
	withForgedAllocation := WithAnnotation(apis.AnnotationAllocation, forgedAllocation)
	withForgedRequest := WithPodMutation(func(pod *v1.Pod) {
		pod.Spec.NodeName = nodeName
		pod.Annotations[string(apis.ResourceVGPUNumber)] = "8"
		pod.Annotations[apis.AnnotationIncludeUUIDs] = strings.Join(allUUIDs, ",")
	})

	zeroQuota := fixture.withFixture(fixture.NewNamespace())
	zeroQuota.setZeroGPUQuota()
	// The agent overwrites the allocation annotation of a container whose pod requires the plugins.
	zeroQuota.StartPod("requires-plugins", withForgedRequest, withForgedAllocation,
		WithAnnotation(apis.AnnotationRequiredPlugins, `["gpu-affinity","gpu-affinity-guard"]`))
	// On the next two pods, the forged value stays on the container. The agent can compare the first with the pod's
	// spec. It has no spec for the UID of a static pod, so there only the annotation's container ID protects the GPUs.
	zeroQuota.StartPod("no-gpu", withForgedRequest, withForgedAllocation)
	stopStaticPod := zeroQuota.StartStaticPod(fixture.node, NewPod("static", withForgedAllocation))
	defer stopStaticPod()
	const staticPodName = "static-" + nodeName
	for _, podName := range []string{"no-gpu", staticPodName} {
		actual := zeroQuota.readOCIAnnotations(podName)[apis.AnnotationAllocation]
		require.Equal(t, forgedAllocation, actual, "the forged annotation must reach the container of pod %s", podName)
	}
	// Admission rejects the allocation annotation on a new GPU pod as an unknown key, so it is added by an update.
	fixture.StartPod("one-gpu", withForgedRequest, WithGPUs(1), WithAnnotation(apis.AnnotationRequiredPlugins, "[]"))
	fixture.RunKubectl("", "annotate", "pod", "one-gpu", apis.AnnotationAllocation+"="+forgedAllocation)

	assertOnlyRequestedGPUs := func() {
		t.Helper()
		for _, podName := range []string{"requires-plugins", "no-gpu", staticPodName} {
			assert.Zero(t, zeroQuota.probeGPUs(podName), "GPUs of pod %s", podName)
		}
		assert.Equal(t, 1, fixture.probeGPUs("one-gpu").Len())
	}
	assertOnlyRequestedGPUs()

	fixture.CrashAgent(fixture.node)
	fixture.WaitForNode(nodeName, "has one GPU assignment", func(_ *v1.Node, state apis.NodeState) bool {
		return len(state.Assignments) == 1 && state.Free.GPUs == 7
	})
	fixture.StartPod("remaining", WithGPUs(7))
	assert.Equal(t, fixture.machine.AllGPUs(), fixture.probeGPUs("remaining")|fixture.probeGPUs("one-gpu"))
	assertOnlyRequestedGPUs()
}
