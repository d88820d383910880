package node

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestGPUFaultExcludesOnlyUnhealthyGPUs(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("running", WithExactGPUs(fixture.machine, 0))
	assertNotRestarted := fixture.SnapshotPods(fixture.node, "running")
	restoreMachine := fixture.EditMachine(fixture.node, func(machine *topology.Machine) {
		machine.GPUs[0].Fault = "Xid 79"
		machine.GPUs[5].Fault = "Xid 79"
	})
	defer restoreMachine()
	assert.Contains(t, fixture.WaitForEvent(nodeName, "GPU 5 ("), "unhealthy: Xid 79")
	// GPU 0 stays in the allocatable count, because the scheduler still subtracts the running pod's request.
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 7)
	fixture.StartPod("remaining", WithGPUs(6))
	assert.Equal(t, fixture.machine.AllGPUs()&^topology.NewGPUSet(0, 5), fixture.probeGPUs("remaining"))
	assert.Contains(t, fixture.ScrapeMetrics(fixture.node),
		`gpu_affinity_gpu_healthy{index="5",uuid="`+fixture.machine.GPUs[5].UUID+`"} 0`)
	node := fixture.WaitForNode(nodeName, "has no free GPUs", func(_ *v1.Node, state apis.NodeState) bool {
		return state.Free.GPUs == 0
	})
	assert.Equal(t, "8", node.Labels["nvidia.com/gpu.count"])
	fixture.CreatePod("pending", WithGPUs(1))
	fixture.WaitForPodUnschedulable("pending")

	restoreMachine()
	fixture.WaitForEvent(nodeName, apis.ReasonGPURecovered)
	assert.Equal(t, []int{5}, fixture.ProbeContainer("pending").GPUs)
	assertNotRestarted()
}

func TestNVLinkFailureIsReportedAndAvoided(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("filler", WithExactGPUs(fixture.machine, 1, 4, 5, 6, 7))
	restoreMachine := fixture.EditMachine(fixture.node, func(machine *topology.Machine) {
		machine.SetPath(0, 3, topology.Path{PCIe: topology.PHB})
	})
	defer restoreMachine()
	fixture.WaitForEvent(nodeName, "the link between GPUs 0 and 3 is now PHB, not NV2")
	fixture.StartPod("pair", WithTopologyMode("link"), WithGPUs(2))
	assert.Equal(t, topology.NewGPUSet(2, 3), fixture.probeGPUs("pair"))
}

func TestDoctorOnHealthySimulatedNode(t *testing.T) {
	fixture := setUpTest(t)
	output, err := fixture.RunDoctor(fixture.node)
	require.NoError(t, err, output)
	testCases := []struct{ checkName, expectedMessage string }{
		{"runtime", "containerd"},
		{"NRI", "enabled"},
		{"CDI", "enabled"},
		{"validator", "enabled"},
		{"default runtime", "runc"},
		{"driver", "none: simulating 8 GPUs"},
		{"CPU manager", "none"},
		{"other allocators", "none"},
		{"agent", "ready"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.checkName, func(t *testing.T) {
			assert.Regexp(t, "(?m)^ok +"+testCase.checkName+" +"+testCase.expectedMessage, output)
		})
	}
}

func TestAgentWithoutDriverStaysUnready(t *testing.T) {
	fixture := setUpTest(t)
	fixture.InvalidateChartValues()
	require.NoError(t, cluster.RunHelmUpgrade("driverRoot=/var/log"))
	fixture.WaitForNodeUnavailable(nodeName, "libnvidia-ml.so.1")
	fixture.WaitForAgentReadiness(fixture.node, false)
	output, err := fixture.RunDoctor(fixture.node)
	assert.Error(t, err)
	assert.Regexp(t, `FAIL +driver .*\n.*libnvidia-ml`, output)
	assert.Zero(t, fixture.WaitForAgentPod(fixture.node).Status.ContainerStatuses[0].RestartCount)
	fixture.StartPod("no-gpu")
}

// installFakeDriver replaces the content of libraryDirectory with an empty NVML library of the given version.
func installFakeDriver(t *testing.T, libraryDirectory, version string) {
	t.Helper()
	fileName := "libnvidia-ml.so." + version
	require.NoError(t, os.RemoveAll(libraryDirectory))
	require.NoError(t, os.MkdirAll(libraryDirectory, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(libraryDirectory, fileName), nil, 0o644))
	require.NoError(t, os.Symlink(fileName, filepath.Join(libraryDirectory, "libnvidia-ml.so.1")))
}

// A process cannot unload NVML, so the agent must restart to load the library of a new driver.
func TestAgentWaitingForDriverRestartsOnDriverUpgrade(t *testing.T) {
	fixture := setUpTest(t)
	libraryDirectory := fixture.node.ResolvePath("/var/log/driver/usr/lib64")
	installFakeDriver(t, libraryDirectory, "575.57.08")
	fixture.InvalidateChartValues()
	require.NoError(t, cluster.RunHelmUpgrade("driverRoot=/var/log/driver"))
	fixture.WaitForNodeUnavailable(nodeName, "failed to initialize NVML")

	installFakeDriver(t, libraryDirectory, "580.65.06")
	fixture.WaitUntil("the agent has restarted once", func(ctx context.Context) error {
		pod, err := fixture.GetAgentPod(ctx, fixture.node)
		if err != nil {
			return err
		}
		statuses := pod.Status.ContainerStatuses
		return framework.CheckCondition(statuses[0].RestartCount == 1, "container statuses: %+v", statuses)
	})
	agentPodName := fixture.WaitForAgentPod(fixture.node).Name
	previousLog := fixture.RunKubectl("", "-n", cluster.Namespace, "logs", "--previous", agentPodName)
	assert.Contains(t, previousLog, "the NVIDIA driver has been replaced")
}
