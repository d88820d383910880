package faults

import (
	"context"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestContainerRestartDuringAPIOutageKeepsGPUs(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("gpu", WithGPUs(2))
	expected := fixture.ProbeContainer("gpu")
	oldPID := fixture.WaitForPID(node, "gpu")
	fixture.APIServer.Stop()
	require.NoError(t, syscall.Kill(oldPID, syscall.SIGKILL))
	stopStaticPod := fixture.StartStaticPod(node, NewPod("static"))
	fixture.WaitUntil("the container has restarted", func(ctx context.Context) error {
		pid, err := node.GetContainerPID(ctx, fixture.Namespace, "gpu", "main")
		if err != nil {
			return err
		}
		return framework.CheckCondition(pid != oldPID, "containerd still reports the killed process %d", pid)
	})
	stopStaticPod()
	require.NoError(t, fixture.APIServer.Start())
	hasOnlyStaticResources := func(node *v1.Node, state apis.NodeState) bool {
		return !state.CooldownUntil.IsZero() &&
			node.Status.Allocatable.Name(apis.ResourceNUMAGPUs, "").IsZero() &&
			node.Status.Allocatable.Name(apis.ResourceVGPUNumber, "").Value() == 8
	}
	fixture.WaitForNode(nodeName, "advertises only static resources during the cooldown", hasOnlyStaticResources)
	assert.Equal(t, expected, fixture.ProbeContainer("gpu"))
}

func TestAgentRestartDuringAPIOutageDoesNotBlockPods(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("gpu", WithGPUs(2))
	assertNotRestarted := fixture.SnapshotPods(node, "gpu")
	fixture.APIServer.Stop()
	require.NoError(t, node.SignalAgent(t.Context(), syscall.SIGKILL))
	stopStaticPod := fixture.StartStaticPod(node, NewPod("static"))
	defer stopStaticPod()
	require.NoError(t, fixture.APIServer.Start())
	fixture.StartPod("next", WithGPUs(6))
	actual := slices.Concat(fixture.ProbeContainer("next").GPUs, fixture.ProbeContainer("gpu").GPUs)
	assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7}, actual)
	assertNotRestarted()
}
