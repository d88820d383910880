package dra

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestClaimWithAnnotationsPinsCPUsAndInjectsNICs(t *testing.T) {
	fixture := setUpTest(t)
	fixture.createClaim("annotated", 3)
	fixture.createClaim("unannotated", 2)
	fixture.CreatePod("unannotated", WithHostnameSelector(nicNode), withClaim("unannotated"))
	fixture.StartPod("annotated", WithHostnameSelector(nicNode), withClaim("annotated"),
		WithTopologyMode("numa"), WithAnnotation(apis.AnnotationNIC, "near"))
	machine := fixture.getNodeMachine(nicNode)
	annotated := fixture.ProbeContainer("annotated")
	assert.Equal(t, []int{3}, annotated.GPUs)
	assert.Equal(t, []string{"mlx5_1"}, annotated.NICs)
	assert.Equal(t, machine.GPUs[3].CPUs.String(), annotated.CPUs)
	env, err := fixture.ExecInContainer("annotated", "env")
	require.NoError(t, err)
	assert.Contains(t, env, "NCCL_IB_HCA==mlx5_1\n")

	unannotated := fixture.probeRunningPod("unannotated")
	assert.Empty(t, unannotated.NICs)
	assert.Equal(t, machine.AllCPUs().String(), unannotated.CPUs)

	fixture.createClaim("exclusive", 0)
	fixture.StartPod("exclusive", WithHostnameSelector(nicNode), withClaim("exclusive"),
		WithTopologyMode("numa"), WithGuaranteedQoS("1", "128Mi"))
	exclusiveCPUs, err := cpuset.Parse(fixture.ProbeContainer("exclusive").CPUs)
	require.NoError(t, err)
	assert.Equal(t, 1, exclusiveCPUs.Size())
	assert.True(t, exclusiveCPUs.IsSubsetOf(machine.GPUs[0].CPUs.CPUSet), "CPU %s is not local to GPU 0", exclusiveCPUs)
	fixture.WaitForCPUs("unannotated", machine.AllCPUs().Difference(exclusiveCPUs).String())
}

func TestClaimViolatingStrictModeIsRejected(t *testing.T) {
	fixture := setUpTest(t)
	testCases := []struct {
		name                string
		nodeName            string
		gpuIndexes          []int
		strictOption        Option
		expectedRemediation string
	}{
		{
			name:                "link",
			nodeName:            nvlinkNode,
			gpuIndexes:          []int{1, 2},
			strictOption:        WithTopologyMode("link-strict"),
			expectedRemediation: "matchAttribute: gpu-affinity.nri.io/nvlinkGroup",
		},
		{
			name:                "numa",
			nodeName:            nvlinkNode,
			gpuIndexes:          []int{0, 7},
			strictOption:        WithTopologyMode("numa-strict"),
			expectedRemediation: "matchAttribute: resource.kubernetes.io/numaNode",
		},
		{
			name:                "nic",
			nodeName:            nicNode,
			gpuIndexes:          []int{0},
			strictOption:        WithAnnotation(apis.AnnotationNIC, "near-strict"),
			expectedRemediation: "nic-local.gpu-affinity.nri.io",
		},
	}
	for _, testCase := range testCases {
		fixture.createClaim(testCase.name, testCase.gpuIndexes...)
		fixture.CreatePod(testCase.name,
			WithHostnameSelector(testCase.nodeName), withClaim(testCase.name), testCase.strictOption)
	}
	for _, testCase := range testCases {
		fixture.RunSubtest(testCase.name, func(t *testing.T, fixture *framework.Fixture) {
			message := fixture.WaitForEvent(testCase.name, apis.ReasonAllocationRejected)
			assert.Contains(t, message, testCase.expectedRemediation)
			fixture.AssertNeverStarted(testCase.name)
		})
	}
}

func TestClaimSharedByContainersAndPods(t *testing.T) {
	fixture := setUpTest(t)
	fixture.createClaim("shared", 4, 5)
	fixture.CreatePod("other", WithHostnameSelector(nvlinkNode), withClaim("shared"))
	fixture.StartPod("pod", WithHostnameSelector(nvlinkNode), withClaim("shared"),
		WithContainer("second"), withClaim("shared"),
		WithContainer("one-request"), withClaimRequest("shared", "gpu-5"),
		WithContainer("no-claim"))
	fixture.WaitForPodRunning("other")
	testCases := []struct {
		name         string
		target       string
		expectedGPUs []int
	}{
		{"first container", "pod/main", []int{4, 5}},
		{"second container", "pod/second", []int{4, 5}},
		{"container with one request", "pod/one-request", []int{5}},
		{"container without the claim", "pod/no-claim", []int{}},
		{"other pod", "other", []int{4, 5}},
	}
	for _, testCase := range testCases {
		fixture.RunSubtest(testCase.name, func(t *testing.T, fixture *framework.Fixture) {
			assert.Equal(t, testCase.expectedGPUs, fixture.ProbeContainer(testCase.target).GPUs)
		})
	}

	fixture.DeletePod("pod")
	fixture.createClaim("pending", 4)
	fixture.CreatePod("pending", WithHostnameSelector(nvlinkNode), withClaim("pending"))
	fixture.WaitForPodUnschedulable("pending")
	assert.Equal(t, []int{4, 5}, fixture.ProbeContainer("other").GPUs, "the claim must stay allocated to its last pod")
	fixture.DeletePod("other")
	assert.Equal(t, []int{4}, fixture.probeRunningPod("pending").GPUs)
}
