package lifecycle

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// allocateAllGPUs starts three pods that use all eight GPUs. A restarted kubelet would reject them if a node label
// changed, or if a topology resource were advertised below its usage.
func allocateAllGPUs(fixture *framework.Fixture, node *cluster.Node) (assertNotRestarted func()) {
	const fitLabel = apis.LabelFitPrefix + "8"
	fixture.WaitForNode(nodeName, "has eight free GPUs", func(node *v1.Node, _ apis.NodeState) bool {
		return node.Labels[fitLabel] == "7"
	})
	fixture.StartPod("node-selector", WithGPUs(2), WithNodeSelector(fitLabel, "7"))
	fixture.StartPod("numa", WithTopologyMode("numa-strict"), WithGPUs(4),
		WithLimit(apis.ResourceVGPUMemory, "30000"), WithAnnotation(apis.AnnotationIncludeTypes, "V100"))
	fixture.StartPod("link", WithTopologyMode("link-strict"), WithGPUs(2))
	return fixture.SnapshotPods(node, "node-selector", "numa", "link")
}

func TestKubeletRestartPreservesPodsOnDegradedNode(t *testing.T) {
	fixture, node := setUpTest(t)
	assertNotRestarted := allocateAllGPUs(fixture, node)
	restartKubelet(fixture, node)
	assertNotRestarted()

	// GPUs 0 to 6 become unhealthy and lose the NVLinks between them.
	restoreMachine := fixture.EditMachine(node, func(machine *topology.Machine) {
		for gpuIndex := range 7 {
			machine.GPUs[gpuIndex].Fault = "Xid 79"
			for peerIndex := range gpuIndex {
				machine.SetPath(gpuIndex, peerIndex, topology.Path{PCIe: machine.Paths[gpuIndex][peerIndex].PCIe})
			}
		}
	})
	defer restoreMachine()
	fixture.WaitForEvent(nodeName, "GPU 6 (")
	restartKubelet(fixture, node)
	assertNotRestarted()

	enableDaemonSet := fixture.DisableDaemonSet()
	defer enableDaemonSet()
	fixture.WaitForNodeUnavailable(nodeName, "the agent has stopped")
	restartKubelet(fixture, node)
	assertNotRestarted()
}

func TestNodeRecreationPreservesPods(t *testing.T) {
	fixture, node := setUpTest(t)
	allocateAllGPUs(fixture, node)
	// This pod selects a fit label whose value the agent cannot restore on a new Node object.
	fixture.DeletePod("node-selector")
	assertNotRestarted := fixture.SnapshotPods(node, "numa", "link")
	node.Kubelet.Stop()
	fixture.RunKubectl("", "delete", "node", nodeName)
	require.NoError(t, node.Kubelet.Start())
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 8)
	fixture.StartPod("next", WithGPUs(2))
	assertNotRestarted()
}

// simulateShutdown stops kubelet, every pod and containerd, and removes the agent's files under /run.
func simulateShutdown(fixture *framework.Fixture, node *cluster.Node) {
	ctx := fixture.Context()
	node.Kubelet.Stop()
	criClient := fixture.NewCRIClient(node)
	require.NoError(fixture, node.SignalAgent(ctx, syscall.SIGKILL))
	sandboxes, err := criClient.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	require.NoError(fixture, err)
	for _, sandbox := range sandboxes.GetItems() {
		_, err := criClient.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox.GetId()})
		require.NoError(fixture, err)
	}
	node.Containerd.Stop()
	require.NoError(fixture, os.RemoveAll(node.ResolvePath("/run/gpu-affinity")))
	require.NoError(fixture, os.RemoveAll(node.ResolvePath("/run/cdi")))
}

func TestRebootWithDelayedAgentRestoresGPUPods(t *testing.T) {
	fixture, node := setUpTest(t)
	pods := []struct {
		name     string
		gpuCount int
	}{{"strict", 4}, {"no-mode", 3}}
	fixture.StartPod("strict", WithTopologyMode("numa-strict"), WithGPUs(4))
	fixture.StartPod("no-mode", WithGPUs(3))

	simulateShutdown(fixture, node)
	enableDaemonSet := fixture.DisableDaemonSet()
	defer enableDaemonSet()
	require.NoError(t, node.Containerd.Start())
	require.NoError(t, node.Kubelet.Start())

	time.Sleep(time.Minute)
	for _, pod := range pods {
		fixture.RunSubtest(pod.name+" waits for the agent", func(t *testing.T, fixture *framework.Fixture) {
			fixture.WaitForEvent(pod.name, "required plugins")
			_, err := node.GetContainerPID(t.Context(), fixture.Namespace, pod.name, "main")
			assert.Error(t, err, "pod %s is running without the agent", pod.name)
		})
	}

	enableDaemonSet()
	var allocatedGPUs topology.GPUSet
	for _, pod := range pods {
		gpus := fixture.ProbeContainer(pod.name).GPUs
		assert.Len(t, gpus, pod.gpuCount, "GPUs of pod %s", pod.name)
		allocatedGPUs |= topology.NewGPUSet(gpus...)
	}
	assert.Equal(t, 7, allocatedGPUs.Len())
	strictGPUs := topology.NewGPUSet(fixture.ProbeContainer("strict").GPUs...)
	assert.Len(t, fixture.GetMachine(node).ListNUMANodeIDs(strictGPUs), 1)
	fixture.WaitForAllocatable(nodeName, apis.ResourceVGPUNumber, 8)
}

// resetCPUManager restarts kubelet without its CPU manager checkpoint, as a change of cpuManagerPolicy requires.
func resetCPUManager(t *testing.T, node *cluster.Node) {
	node.Kubelet.Stop()
	assert.NoError(t, os.Remove(node.ResolvePath("/var/lib/kubelet/cpu_manager_state")))
	require.NoError(t, node.Kubelet.Start())
}

func TestStaticCPUManagerPolicyDisablesPinning(t *testing.T) {
	const reconcileInterval = 200 * time.Millisecond
	fixture, node := setUpTest(t)
	machine := fixture.GetMachine(node)
	// With the CPUs of the first socket reserved, kubelet allocates exclusive CPUs on the second.
	restoreConfig := fixture.EditFile(node, cluster.KubeletConfig, func(content string) string {
		return content + fmt.Sprintf(
			"cpuManagerPolicy: static\ncpuManagerReconcilePeriod: %s\nreservedSystemCPUs: %q\n",
			reconcileInterval, machine.GPUs[0].CPUs.String())
	})
	resetCPUManager(t, node)
	defer func() {
		fixture.DeleteWorkloads()
		restoreConfig()
		resetCPUManager(t, node)
	}()

	fixture.StartPod("guaranteed", WithTopologyMode("numa"), WithGPUs(2), WithGuaranteedQoS("1", "64Mi"))
	fixture.StartPod("shared", WithTopologyMode("numa"), WithGPUs(2))
	initialReport := fixture.ProbeContainer("guaranteed")
	exclusiveCPUs, err := cpuset.Parse(initialReport.CPUs)
	require.NoError(t, err)
	assert.Equal(t, 1, exclusiveCPUs.Size())
	assert.True(t, exclusiveCPUs.IsSubsetOf(machine.GPUs[initialReport.GPUs[0]].CPUs.CPUSet),
		"the GPUs must be local to the CPUs that kubelet allocated")
	assert.Contains(t, fixture.WaitForEvent("guaranteed", apis.ReasonCPUsNotIdeal), "static CPU manager")
	assert.Contains(t, fixture.WaitForEvent("shared", apis.ReasonCPUsNotIdeal), "static CPU manager")

	time.Sleep(5 * reconcileInterval)
	assert.Equal(t, initialReport, fixture.ProbeContainer("guaranteed"))
	assert.Equal(t, machine.AllCPUs().Difference(exclusiveCPUs).String(), fixture.ProbeContainer("shared").CPUs)
}
