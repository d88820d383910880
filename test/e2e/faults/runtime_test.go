package faults

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestContainerdOutageRemovesResourcesUntilReconnect(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("running", WithTopologyMode("numa"), WithGPUs(4), WithGuaranteedQoS("1", "64Mi"))
	assertNotRestarted := fixture.SnapshotPods(node, "running")
	expectedPID, err := node.GetAgentPID(t.Context())
	require.NoError(t, err)
	fixture.StopContainerd(node)
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 0)
	// The scheduler watches Nodes and Pods separately, so it can receive a new pod before the removal of the resource.
	time.Sleep(2 * time.Second)
	fixture.CreatePod("pending", WithGPUs(4))
	fixture.WaitForPodUnschedulable("pending")

	require.NoError(t, node.Containerd.Start())
	assertStartsWithGPUs(fixture, "pending", 4)
	assert.NotContains(t, fixture.ProbeContainer("running").GPUs, fixture.ProbeContainer("pending").GPUs[0])
	assertNotRestarted()
	actualPID, err := node.GetAgentPID(t.Context())
	require.NoError(t, err)
	assert.Equal(t, expectedPID, actualPID, "the agent must reconnect without restarting")
}

// reconfigureContainerd replaces the first oldText in containerd's drop-in file with newText, and restarts containerd.
// The returned function restores the file and restarts containerd again.
func reconfigureContainerd(fixture *framework.Fixture, node *cluster.Node, oldText, newText string) func() {
	restoreFile := fixture.EditFile(node, cluster.DropIn, func(content string) string {
		require.Contains(fixture, content, oldText)
		return strings.Replace(content, oldText, newText, 1)
	})
	require.NoError(fixture, node.Containerd.Restart())
	return func() {
		restoreFile()
		fixture.RestartContainerd(node)
	}
}

func TestMisconfiguredContainerdMakesNodeUnavailable(t *testing.T) {
	const nriTable = `[plugins."io.containerd.nri.v1.nri"]`
	testCases := []struct {
		// checkName is the name of the check of `gpu-affinity doctor` that must fail.
		checkName        string
		oldText, newText string
		expectedReason   string
	}{
		{
			checkName:      "validator",
			oldText:        "enable = true",
			newText:        "enable = false",
			expectedReason: "default validator is disabled",
		},
		{
			checkName:      "CDI",
			oldText:        nriTable,
			newText:        "[plugins.'io.containerd.cri.v1.runtime']\ncdi_spec_dirs = ['/etc/cdi']\n" + nriTable,
			expectedReason: "does not read CDI specs",
		},
		{
			checkName:      "NRI",
			oldText:        "disable = false",
			newText:        "disable = true",
			expectedReason: "no NRI socket",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.checkName, func(t *testing.T) {
			fixture, node := setUpTest(t)
			restoreConfig := reconfigureContainerd(fixture, node, testCase.oldText, testCase.newText)
			defer restoreConfig()
			fixture.WaitForNodeUnavailable(nodeName, testCase.expectedReason)
			fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 0)
			fixture.WaitForAgentReadiness(node, false)
			output, err := fixture.RunDoctor(node)
			assert.Error(t, err)
			assert.Regexp(t, `FAIL +`+testCase.checkName+` .*\n +fix: .* restart containerd`, output)
		})
	}
}

func TestContainerStartedWithoutGPUsIsRestarted(t *testing.T) {
	fixture, node := setUpTest(t)
	enableDaemonSet := fixture.DisableDaemonSet()
	defer enableDaemonSet()
	fixture.WaitForNodeUnavailable(nodeName, agentStoppedReason)
	restoreConfig := reconfigureContainerd(fixture, node, "enable = true", "enable = false")
	defer restoreConfig()
	fixture.StartPod("gpu", WithGPUs(2), WithNodeName(nodeName))
	require.Empty(t, fixture.ProbeContainer("gpu").GPUs)

	enableDaemonSet()
	fixture.WaitForEvent("gpu", apis.ReasonStartedWithoutGPUs)
	fixture.WaitForContainerRestart("gpu")
	assert.Len(t, fixture.ProbeContainer("gpu").GPUs, 2)
}

func TestConflictingAllocatorMakesNodeUnavailable(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("managed", WithGPUs(1))
	assertNotRestarted := fixture.SnapshotPods(node, "managed")
	devicePlugin := startDevicePlugin(t, node)
	fixture.WaitForNodeUnavailable(nodeName,
		"another GPU allocator listens on /var/lib/kubelet/device-plugins/nvidia-gpu.sock")
	output, err := fixture.RunDoctor(node)
	assert.Error(t, err)
	assert.Regexp(t, `FAIL +other allocators`, output)
	fixture.WaitForAllocatable(nodeName, apis.ResourceGPU, 1)
	fixture.StartPod("external", WithLimit(apis.ResourceGPU, "1"))
	env, err := fixture.ExecInContainer("external", "env")
	require.NoError(t, err)
	assert.Contains(t, env, "NVIDIA_VISIBLE_DEVICES="+devicePluginGPUID+"\n",
		"the agent must not adjust a container of the device plugin")
	fixture.CreatePod("pending", WithGPUs(1))
	fixture.WaitForPodUnschedulable("pending")

	// The node stays unavailable, even across an agent restart, while the externally allocated pod runs.
	devicePlugin.Stop()
	externalPodReason := "pod " + fixture.Namespace + "/external has GPUs that gpu-affinity did not allocate"
	fixture.WaitForNodeUnavailable(nodeName, externalPodReason)
	externalPID := fixture.WaitForPID(node, "external")
	require.NoError(t, node.SignalAgent(t.Context(), syscall.SIGTERM))
	fixture.WaitForNodeUnavailable(nodeName, agentStoppedReason)
	fixture.WaitForNodeUnavailable(nodeName, externalPodReason)
	assert.Equal(t, externalPID, fixture.WaitForPID(node, "external"))
	fixture.DeletePod("external")
	assertStartsWithGPUs(fixture, "pending", 1)
	assertNotRestarted()
}
