package faults

import (
	"context"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// nriDispatchDelay is long enough for a CRI CreateContainer request to reach the NRI plugin, and well below NRI's
// request timeout of 2s.
const nriDispatchDelay = 700 * time.Millisecond

func TestAgentUnavailableBlocksOnlyGPUContainers(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("running", WithTopologyMode("link"), WithGPUs(2))
	assertNotRestarted := fixture.SnapshotPods(node, "running")
	enableDaemonSet := fixture.DisableDaemonSet()
	defer enableDaemonSet()
	fixture.WaitForNodeUnavailable(nodeName, agentStoppedReason)
	fixture.WaitForAgentExit(node)

	fixture.CreatePod("scheduled", WithGPUs(2))
	fixture.CreatePod("bound", WithGPUs(2), WithNodeName(nodeName),
		WithAnnotation(apis.AnnotationRequiredPlugins, "[]"),
		WithAnnotation("required-plugins.noderesource.dev/container.main", "[]"))
	fixture.StartPod("no-gpu")
	stopStaticPod := fixture.StartStaticPod(node, NewPod("static"))
	defer stopStaticPod()
	fixture.WaitForPodUnschedulable("scheduled")
	fixture.WaitForEvent("bound", "required plugins")
	fixture.AssertNeverStarted("bound")

	enableDaemonSet()
	assertStartsWithGPUs(fixture, "scheduled", 2)
	assertStartsWithGPUs(fixture, "bound", 2)
	assertNotRestarted()
}

func TestAgentUnresponsiveFailsClosed(t *testing.T) {
	fixture, node := setUpTest(t)
	require.NoError(t, node.SignalAgent(t.Context(), syscall.SIGSTOP))
	resumeAgent := func() { assert.NoError(t, node.SignalAgent(t.Context(), syscall.SIGCONT)) }
	defer resumeAgent()
	fixture.CreatePod("gpu", WithGPUs(2))
	fixture.WaitForEvent("gpu", "Failed")
	fixture.StartPod("no-gpu")
	fixture.WaitForAgentReadiness(node, false)
	fixture.AssertNeverStarted("gpu")
	resumeAgent()
	assertStartsWithGPUs(fixture, "gpu", 2)
}

func TestAgentKilledDuringCreateContainerFailsClosed(t *testing.T) {
	fixture, node := setUpTest(t)
	// After SIGSTOP the agent's NRI connection stays open, so a request blocks until the agent is killed.
	require.NoError(t, node.SignalAgent(t.Context(), syscall.SIGSTOP))
	sandboxID := waitForSandboxID(fixture, node, fixture.CreatePod("gpu", WithGPUs(2)))
	fixture.WaitUntil("containerd receives CreateContainer", func(context.Context) error {
		lines := readCreateContainerLog(t, node, sandboxID)
		return framework.CheckCondition(len(lines) > 0, "no request is logged for sandbox %s", sandboxID)
	})
	time.Sleep(nriDispatchDelay)
	// Not require: the agent must be killed in any case, or it would stay stopped during the next test.
	assert.Len(t, readCreateContainerLog(t, node, sandboxID), 1, "expected one request in flight, with no result")

	fixture.CrashAgent(node)
	lines := readCreateContainerLog(t, node, sandboxID)
	require.Greater(t, len(lines), 1, "the request has no result")
	result := lines[1]
	assert.Contains(t, result, "failed to get NRI adjustment", "the request in flight must fail")
	assert.NotContains(t, result, context.DeadlineExceeded.Error(), "the request timed out before the kill")
	assert.NotContains(t, result, "required plugin", "the request reached NRI only after the kill")
	assertStartsWithGPUs(fixture, "gpu", 2)
}

// waitForSandboxID waits until pod has a ready sandbox on node, and returns the sandbox's ID.
func waitForSandboxID(fixture *framework.Fixture, node *cluster.Node, pod *v1.Pod) string {
	fixture.Helper()
	criClient := fixture.NewCRIClient(node)
	filter := &runtimeapi.PodSandboxFilter{
		State:         &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
		LabelSelector: map[string]string{"io.kubernetes.pod.uid": string(pod.UID)},
	}
	var sandboxes []*runtimeapi.PodSandbox
	fixture.WaitUntil("pod "+pod.Name+" has a ready sandbox", func(ctx context.Context) error {
		response, err := criClient.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: filter})
		if err != nil {
			return err
		}
		sandboxes = response.GetItems()
		return framework.CheckCondition(len(sandboxes) > 0, "no sandbox has pod UID %s", pod.UID)
	})
	return sandboxes[0].GetId()
}

// readCreateContainerLog returns the lines of containerd's log about CRI CreateContainer requests for sandboxID.
// containerd logs one line when a request arrives, and a second with its result.
func readCreateContainerLog(t *testing.T, node *cluster.Node, sandboxID string) []string {
	t.Helper()
	content, err := os.ReadFile(node.Containerd.LogPath)
	require.NoError(t, err)
	var lines []string
	for line := range strings.Lines(string(content)) {
		if strings.Contains(line, "CreateContainer within sandbox") && strings.Contains(line, sandboxID) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestAgentCrashRestoresAllocations(t *testing.T) {
	fixture, node := setUpTest(t)
	checkpointPath := node.ResolvePath("/run/gpu-affinity/ledger.json")
	fixture.StartPod("running", WithTopologyMode("link"), WithGPUs(4), WithGuaranteedQoS("1", "64Mi"))
	assertNotRestarted := fixture.SnapshotPods(node, "running")
	allocatedGPUs := fixture.ProbeContainer("running").GPUs
	testCases := []struct {
		name           string
		editCheckpoint func() error
	}{
		{"intact checkpoint", func() error { return nil }},
		{"truncated checkpoint", func() error {
			return os.WriteFile(checkpointPath, []byte(`{"version":1,"grants":[{"po`), 0o600)
		}},
		{"missing checkpoint", func() error { return os.Remove(checkpointPath) }},
	}
	for _, testCase := range testCases {
		fixture.RunSubtest(testCase.name, func(t *testing.T, fixture *framework.Fixture) {
			fixture.StartPod("deleted", WithGPUs(4))
			require.NoError(t, node.SignalAgent(t.Context(), syscall.SIGSTOP))
			require.NoError(t, testCase.editCheckpoint())
			fixture.RunKubectl("", "delete", "pod", "deleted", "--wait=false")
			fixture.CrashAgent(node)
			fixture.StartPod("next", WithGPUs(4))
			actual := slices.Concat(fixture.ProbeContainer("next").GPUs, allocatedGPUs)
			assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7}, actual)
			fixture.DeletePod("next")
		})
	}
	assertNotRestarted()
}
