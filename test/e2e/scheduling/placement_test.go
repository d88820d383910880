package scheduling

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestStrictModeBindsOnlyPodsThatFitOneNUMANode(t *testing.T) {
	fixture := setUpTest(t)
	fixture.fragmentNodes()
	fixture.WaitForAllocatable(pcieNode, apis.ResourceNUMAGPUs, 2)
	fixture.CreatePod("first", WithTopologyMode("numa-strict"), WithGPUs(4))
	fixture.CreatePod("second", WithTopologyMode("numa-strict"), WithGPUs(4))
	assert.Equal(t, h100Node, fixture.waitForNodeName("first"))
	assert.Equal(t, []int{4, 5, 6, 7}, fixture.ProbeContainer("first").GPUs)
	fixture.WaitForPodUnschedulable("second")

	node := fixture.GetNode(h100Node)
	assertNotRestarted := fixture.SnapshotPods(node, "first")
	require.NoError(t, node.Kubelet.Restart())
	fixture.DeletePod("pcie-filler")
	assert.Equal(t, pcieNode, fixture.waitForNodeName("second"))
	fixture.StartPod("after-restart", WithHostnameSelector(h100Node))
	assertNotRestarted()
}

func TestLinkModePrefersNodeWithBetterTopology(t *testing.T) {
	fixture := setUpTest(t)
	fixture.fragmentNodes()
	fixture.StartPod("t4-filler", WithHostnameSelector(t4Node), WithGPUs(4))
	fixture.StartPod("optimal", WithTopologyMode("link"), WithGPUs(4))
	assert.Equal(t, h100Node, fixture.waitForNodeName("optimal"))
	fixture.StartPod("fallback", WithTopologyMode("link"), WithGPUs(4))
	assert.Equal(t, []int{2, 3, 6, 7}, fixture.ProbeContainer("fallback").GPUs)
}

func TestIncludeGPUTypeMatchesWholeTokens(t *testing.T) {
	fixture := setUpTest(t)
	fixture.CreatePod("prefix", WithGPUs(1), WithAnnotation(apis.AnnotationIncludeTypes, "H10, L40"))
	fixture.StartPod("token", WithGPUs(1), WithAnnotation(apis.AnnotationIncludeTypes, " l40s ,"))
	assert.Equal(t, pcieNode, fixture.waitForNodeName("token"))
	fixture.WaitForPodUnschedulable("prefix")
}

func TestPreemptionOnFullNode(t *testing.T) {
	const priorityClass = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}"
	for _, mode := range []string{"link", "numa-strict"} {
		t.Run(mode, func(t *testing.T) {
			fixture := setUpTest(t)
			machine := fixture.getNodeMachine(pcieNode)
			fixture.RunKubectl(priorityClass, "apply", "-f", "-")
			// The scheduler preempts the newest pods first, so its first two victims free one pair on each socket.
			for i, pair := range [][]int{{0, 1}, {4, 5}, {2, 3}, {6, 7}} {
				fixture.StartPod(fmt.Sprint("victim-", i), WithExactGPUs(machine, pair...))
			}
			fixture.StartPod("preemptor", WithHostnameSelector(pcieNode), WithTopologyMode(mode), WithGPUs(4),
				WithPodMutation(func(pod *v1.Pod) { pod.Spec.PriorityClassName = "high" }))
			gpus := fixture.ProbeContainer("preemptor").GPUs
			assert.Len(t, gpus, 4)
			if mode == "numa-strict" {
				assert.Len(t, machine.ListNUMANodeIDs(topology.NewGPUSet(gpus...)), 1)
			}
			assert.Equal(t, pcieNode, fixture.waitForNodeName("victim-0"), "the oldest pod must not be preempted")
		})
	}
}

// Cluster Autoscaler simulates a new node by copying an existing one, which may have no free GPUs.
func TestStrictPodFitsCopyOfFullNode(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("filler", WithHostnameSelector(h100Node), WithGPUs(8))
	fixture.CreatePod("pending", WithTopologyMode("link-strict"), WithGPUs(8),
		WithAnnotation(apis.AnnotationNIC, "near-strict"), WithLimit(apis.ResourceVGPUMemory, "80000"))
	fixture.WaitForPodUnschedulable("pending")
	node := fixture.WaitForNode(h100Node, "has no free GPUs", func(_ *v1.Node, state apis.NodeState) bool {
		return state.Free.GPUs == 0
	})
	// Without the kubernetes.io/os label, the DaemonSet creates no agent pod for the copy.
	delete(node.Labels, v1.LabelOSStable)
	node.ObjectMeta = metav1.ObjectMeta{Name: "copy", Labels: node.Labels}
	_, err := fixture.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
	defer fixture.RunKubectl("", "delete", "node", "copy")
	defer fixture.RunKubectl("", "delete", "pod", "pending", "--force")
	fixture.WaitForPod("pending", "is bound to the copy", func(pod *v1.Pod) bool { return pod.Spec.NodeName == "copy" })
}

func TestReschedulerDeletesOnlyReplicaSetPod(t *testing.T) {
	fixture := setUpTest(t)
	withGPU0 := WithExactGPUs(fixture.getNodeMachine(pcieNode), 0)
	fixture.StartPod("running", withGPU0)
	fixture.CreatePod("standalone", withGPU0)
	replicaSets := fixture.Client.AppsV1().ReplicaSets(fixture.Namespace)
	_, err := replicaSets.Create(t.Context(), NewReplicaSet(NewPod("replica", withGPU0), 1), metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Contains(t, fixture.WaitForEvent("standalone", apis.ReasonWaitingForGPUs), "container main: ")
	fixture.WaitUntil("only the replica is rescheduled", func(ctx context.Context) error {
		options := metav1.ListOptions{FieldSelector: "reason=" + apis.ReasonRescheduling}
		events, err := fixture.Client.CoreV1().Events(fixture.Namespace).List(ctx, options)
		if err != nil {
			return err
		}
		isOnlyReplica := len(events.Items) == 1 && events.Items[0].InvolvedObject.Name != "standalone"
		return framework.CheckCondition(isOnlyReplica, "Events: %v", events.Items)
	})
	fixture.RunKubectl("", "delete", "replicaset", "replica", "--cascade=foreground")
	fixture.DeletePod("running")
	assert.Equal(t, []int{0}, fixture.ProbeContainer("standalone").GPUs)
}
