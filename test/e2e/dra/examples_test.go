package dra

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestExamplesReceiveRequestedDevices(t *testing.T) {
	fixture := setUpTest(t)
	testCases := []struct {
		name   string
		verify func(fixture draFixture, nodeName string, report apis.ProbeReport)
	}{
		{"dra-nic", func(fixture draFixture, nodeName string, report apis.ProbeReport) {
			assert.Equal(fixture, nicNode, nodeName)
			assert.Equal(fixture, []int{2, 3}, report.GPUs)
			assert.Equal(fixture, []string{"mlx5_0", "mlx5_1"}, report.NICs)
		}},
		{"dra-nvlink", func(fixture draFixture, nodeName string, report apis.ProbeReport) {
			assert.Equal(fixture, nvlinkNode, nodeName)
			assert.Positive(fixture, fixture.getNodeMachine(nodeName).Paths[report.GPUs[0]][report.GPUs[1]].NVLinkCount)
		}},
		{"dra-numa", func(fixture draFixture, nodeName string, report apis.ProbeReport) {
			assert.True(fixture, fixture.getNodeMachine(nodeName).IsSameNUMANode(report.GPUs[0], report.GPUs[1]))
		}},
		{"dra-fallback", func(fixture draFixture, nodeName string, _ apis.ProbeReport) {
			assert.Contains(fixture, []string{nvlinkNode, nicNode}, nodeName)
		}},
	}
	// Only two GPUs satisfy dra-nic, so it must be scheduled before another example can be allocated one of them.
	fixture.RunKubectl("", "apply", "-f", cluster.GetExamplePath("dra-nic"))
	fixture.WaitForPod("dra-nic", "is scheduled", func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" })
	paths, err := filepath.Glob(cluster.GetExamplePath("dra-*"))
	require.NoError(t, err)
	require.Len(t, paths, len(testCases), "every example requires a test case")
	fixture.RunKubectl("", "apply", "-f", strings.Join(paths, ","))
	for _, testCase := range testCases {
		fixture.RunSubtest(testCase.name, func(t *testing.T, fixture *framework.Fixture) {
			nodeName := fixture.WaitForPodRunning(testCase.name).Spec.NodeName
			report := fixture.ProbeContainer(testCase.name)
			require.Len(t, report.GPUs, 2)
			testCase.verify(draFixture{fixture}, nodeName, report)
			status := fixture.WaitForPodRunning(testCase.name).Status.ContainerStatuses[0]
			assert.Zero(t, status.RestartCount, "the example's probe command failed")
		})
	}
}

func TestFallbackExamplePrefersNVLinkPair(t *testing.T) {
	fixture := setUpTest(t)
	// Only the example's ResourceClaimTemplate is needed.
	fixture.RunKubectl("", "apply", "-f", cluster.GetExamplePath("dra-fallback"))
	fixture.DeletePod("dra-fallback")
	// With GPU 0 allocated, the first two free GPUs are not an NVLink pair.
	fixture.createClaim("filler", 0)
	fixture.StartPod("filler", WithHostnameSelector(nvlinkNode), withClaim("filler"))
	fixture.CreatePod("with-nvlink", WithHostnameSelector(nvlinkNode), withClaimTemplate("dra-fallback"))
	fixture.CreatePod("without-nvlink", WithHostnameSelector(nicNode), withClaimTemplate("dra-fallback"))
	assert.Equal(t, []int{2, 3}, fixture.probeRunningPod("with-nvlink").GPUs)
	assert.Len(t, fixture.probeRunningPod("without-nvlink").GPUs, 2)
}
