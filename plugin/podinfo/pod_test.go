package podinfo_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

func TestFromPodWithLimitsAndClaims(t *testing.T) {
	pod := podinfotest.New("a").
		WithInitContainer("init", podinfotest.NewGPULimit(2)).
		WithSidecar("sidecar", podinfotest.NewLimit(apis.ResourceGPU, 1), podinfotest.NewGPUMemoryLimit(5)).
		WithContainer("no-gpu").
		WithContainer("zero", podinfotest.NewGPULimit(0), podinfotest.NewGPUMemoryLimit(5)).
		WithContainer("share", podinfotest.NewGPULimit(1), podinfotest.NewGPUMemoryLimit(1000),
			podinfotest.NewLimit(apis.ResourceVGPUCores, 30)).
		WithClaimContainer("claimed", "c", "r").
		ToPodInfo()
	require.NoError(t, pod.ValidationError)
	assert.Equal(t, []podinfo.Container{
		{Name: "init", IsInit: true, GPUCount: 2, WholeGPUs: true},
		{Name: "sidecar", GPUCount: 1, MemoryMiB: 5, WholeGPUs: true},
		{Name: "share", GPUCount: 1, MemoryMiB: 1000, Cores: 30},
		{Name: "claimed", WholeGPUs: true, Claims: []podinfo.Claim{{Name: "c", Request: "r"}}},
	}, pod.Containers)
}

func TestFromPodIgnoresGPUCountInAnnotation(t *testing.T) {
	pod := podinfotest.New("a").
		WithContainer("main").
		WithAnnotation(string(apis.ResourceVGPUNumber), "8").
		WithTopologyMode("link")
	assert.Empty(t, pod.ToPodInfo().Containers)
}

func TestUsesClaimWithClaimTemplate(t *testing.T) {
	pod := podinfotest.New("a").WithClaimContainer("main", "c", "")
	pod.Spec.ResourceClaims[0].ResourceClaimName = nil
	pod.Status.ResourceClaimStatuses = []v1.PodResourceClaimStatus{{Name: "c", ResourceClaimName: new("a-c-xyz")}}
	info := pod.ToPodInfo()
	assert.True(t, info.UsesClaim("default", "a-c-xyz"))
	assert.False(t, info.UsesClaim("default", "c"))
	assert.False(t, info.UsesClaim("other", "a-c-xyz"))
}

func TestGetPeakGPUCountMatchesSchedulerRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		pod := podinfotest.New("a").WithContainer("main", podinfotest.NewGPULimit(random.IntN(4)))
		builders := []func(string, ...podinfotest.Limit) podinfotest.Pod{
			pod.WithInitContainer, pod.WithSidecar, pod.WithContainer,
		}
		for i := range random.IntN(6) {
			addContainer := builders[random.IntN(len(builders))]
			addContainer(strconv.Itoa(i), podinfotest.NewGPULimit(random.IntN(4)))
		}
		info := pod.ToPodInfo()
		require.EqualValues(t, info.ResourceRequests[apis.ResourceVGPUNumber], info.GetPeakGPUCount())
	}
}

func TestFromPodIgnoresAnnotationCaseAndWhitespace(t *testing.T) {
	const uuid = "00000000-0000-0000-0000-0000000000ab"
	pod := podinfotest.NewGPUPod("a", 1).
		WithTopologyMode(" NUMA-Strict ").
		WithAnnotation(apis.AnnotationNIC, "Near").
		WithAnnotation(apis.AnnotationDevicePolicy, "SPREAD").
		WithAnnotation(apis.AnnotationIsolation, "Node\n").
		WithAnnotation(apis.AnnotationIncludeTypes, "H100, a100 ").
		WithAnnotation(apis.AnnotationExcludeUUIDs, "GPU-00000000-0000-0000-0000-0000000000AB").
		ToPodInfo()
	require.NoError(t, pod.ValidationError)
	expectedRequest := gpualloc.Request{Mode: gpualloc.ModeNUMAStrict, NIC: gpualloc.NICNear, Spread: true}
	assert.Equal(t, expectedRequest, pod.GPURequest)
	assert.Equal(t, apis.IsolationNode, pod.Isolation)
	assert.Equal(t, gpualloc.Filter{IncludeTypes: []string{"h100", "a100"}, ExcludeUUIDs: []string{uuid}}, pod.Filter)
}

func TestFromPodWithInvalidAnnotation(t *testing.T) {
	testCases := []struct {
		name                string
		key                 string
		expectedValidValues string
	}{
		{name: "topology mode", key: apis.AnnotationTopologyMode, expectedValidValues: "link-strict"},
		{name: "NIC mode", key: apis.AnnotationNIC, expectedValidValues: "near-strict"},
		{name: "device policy", key: apis.AnnotationDevicePolicy, expectedValidValues: "binpack"},
		{name: "node policy", key: apis.AnnotationNodePolicy, expectedValidValues: "spread"},
		{name: "isolation", key: apis.AnnotationIsolation, expectedValidValues: "gpu, node"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			gpuPod := podinfotest.NewGPUPod("a", 1).WithAnnotation(testCase.key, "typo").ToPodInfo()
			assert.Regexp(t, testCase.key+".*typo.*"+testCase.expectedValidValues, gpuPod.ValidationError)

			cpuPod := podinfotest.New("a").WithContainer("main").WithAnnotation(testCase.key, "typo").ToPodInfo()
			assert.NoError(t, cpuPod.ValidationError, "annotations of a pod without GPUs must not be validated")
		})
	}
}

func TestFromPodWithInvalidLimits(t *testing.T) {
	testCases := []struct {
		name                string
		pod                 podinfotest.Pod
		expectedRemediation string
	}{
		{
			name:                "memory without a GPU count",
			pod:                 podinfotest.New("a").WithContainer("main", podinfotest.NewGPUMemoryLimit(1000)),
			expectedRemediation: "add the limit",
		},
		{
			name:                "cores above 100",
			pod:                 podinfotest.NewGPUPod("a", 1, podinfotest.NewLimit(apis.ResourceVGPUCores, 101)),
			expectedRemediation: "at most 100",
		},
		{
			name:                "nvidia.com/gpu is disabled",
			pod:                 podinfotest.New("a").WithContainer("main", podinfotest.NewLimit(apis.ResourceGPU, 1)),
			expectedRemediation: "serveNvidiaGPU",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			info := podinfo.FromPod(testCase.pod.Pod, false)
			assert.ErrorContains(t, info.ValidationError, testCase.expectedRemediation)
		})
	}
}

func TestFromPodWithOverflowingLimit(t *testing.T) {
	for _, name := range []v1.ResourceName{
		apis.ResourceVGPUNumber, apis.ResourceGPU, apis.ResourceVGPUMemory, apis.ResourceVGPUCores,
	} {
		t.Run(string(name), func(t *testing.T) {
			pod := podinfotest.New("a").WithContainer("main")
			pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{name: resource.MustParse("1e19")}
			assert.ErrorContains(t, podinfo.FromPod(pod.Pod, true).ValidationError, string(name)+" is 10e18")
		})
	}
}

func TestFromPodWithContainerRestartPolicy(t *testing.T) {
	pod := podinfotest.NewGPUPod("a", 1).WithSidecar("sidecar").WithRestartPolicy(v1.RestartPolicyNever)
	assert.Equal(t, v1.RestartPolicyNever, pod.ToPodInfo().RestartPolicy)

	pod.Spec.Containers[0].RestartPolicy = new(v1.ContainerRestartPolicyOnFailure)
	assert.Equal(t, v1.RestartPolicyAlways, pod.ToPodInfo().RestartPolicy)
}

func TestFromPodReplaceable(t *testing.T) {
	newPod := func() podinfotest.Pod { return podinfotest.NewGPUPod("a", 1) }
	startedPod := newPod().WithController("apps/v1", "ReplicaSet")
	startedPod.Status.InitContainerStatuses = []v1.ContainerStatus{{ContainerID: "containerd://1"}}
	testCases := []struct {
		name     string
		pod      podinfotest.Pod
		expected bool
	}{
		{name: "StatefulSet", pod: newPod().WithController("apps/v1", "StatefulSet"), expected: true},
		{name: "no controller", pod: newPod()},
		{name: "Job", pod: newPod().WithController("batch/v1", "Job")},
		{name: "ReplicaSet of another API group", pod: newPod().WithController("example.com/v1", "ReplicaSet")},
		{name: "init container has started", pod: startedPod},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			assert.Equal(t, testCase.expected, testCase.pod.ToPodInfo().Replaceable)
		})
	}
}
