package allocation_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// newCPUOnlyPod returns a pod whose only container, "main", has no limits.
func newCPUOnlyPod(name string) podinfotest.Pod {
	return podinfotest.New(name).WithContainer("main")
}

func TestRestartedContainerKeepsGPUsAndCPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := allocationtest.NewPinnedPod("a", 2, 4)
	original := node.RunPod(pod)
	node.StopContainer(original, allocation.ExitFailed)
	other := node.RunPod(allocationtest.NewPinnedPod("b", 2, 40))
	restarted := node.StartContainer(pod, "main")
	assert.Equal(t, original.Result.GPUs, restarted.Result.GPUs)
	assert.Equal(t, original.Result.CPUs, restarted.Result.CPUs)
	assert.Zero(t, other.Result.Indexes&restarted.Result.Indexes)
	assert.True(t, other.Result.ExclusiveCPUs)
	assert.Zero(t, node.GetCPUs(other).Intersection(node.GetCPUs(restarted)).Size())
}

func TestHandleContainerExitByRestartPolicy(t *testing.T) {
	testCases := []struct {
		name             string
		restartPolicy    v1.RestartPolicy
		exitStatus       allocation.ExitStatus
		expectedReleased bool
	}{
		{"OnFailure and succeeded", v1.RestartPolicyOnFailure, allocation.ExitSucceeded, true},
		{"Never and failed", v1.RestartPolicyNever, allocation.ExitFailed, true},
		{"OnFailure and failed", v1.RestartPolicyOnFailure, allocation.ExitFailed, false},
		{"Never and never started", v1.RestartPolicyNever, allocation.ExitNeverStarted, false},
		{"Always and succeeded", v1.RestartPolicyAlways, allocation.ExitSucceeded, false},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			container := node.RunPod(podinfotest.NewGPUPod("a", 4).WithRestartPolicy(testCase.restartPolicy))
			node.StopContainer(container, testCase.exitStatus)
			assert.Equal(t, testCase.expectedReleased, node.GetSnapshot().AllocatedGPUs == 0)
		})
	}
}

func TestCompletedPodKeepsGPUsUntilSidecarStops(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := newCPUOnlyPod("a").
		WithSidecar("sidecar", podinfotest.NewGPULimit(1)).
		WithRestartPolicy(v1.RestartPolicyNever)
	node.AddPods(pod)
	sidecar := node.StartContainer(pod, "sidecar")
	node.StopContainer(node.StartContainer(pod, "main"), allocation.ExitSucceeded)
	assert.Equal(t, sidecar.Result.Indexes, node.GetSnapshot().AllocatedGPUs)
	node.StopContainer(sidecar, allocation.ExitFailed)
	assert.Zero(t, node.GetSnapshot().AllocatedGPUs)
}

// After a failed liveness probe, kubelet restarts a container even if it exits with code 0.
func TestPodIsNotTerminalAfterSucceededContainerRestarts(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := newCPUOnlyPod("a").
		WithSidecar("sidecar", podinfotest.NewGPULimit(1)).
		WithRestartPolicy(v1.RestartPolicyOnFailure)
	node.AddPods(pod)
	sidecar := node.StartContainer(pod, "sidecar")
	node.StopContainer(node.StartContainer(pod, "main"), allocation.ExitSucceeded)
	node.StartContainer(pod, "main")
	node.StopContainer(sidecar, allocation.ExitFailed)
	assert.Equal(t, sidecar.Result.GPUs, node.StartContainer(pod, "sidecar").Result.GPUs)
}

func TestHandleContainerExitIgnoresReplacedContainer(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithRestartPolicy(v1.RestartPolicyOnFailure)
	original := node.RunPod(pod)
	replacement := node.StartContainer(pod, "main")
	node.StopContainer(original, allocation.ExitSucceeded)
	node.StopContainer(replacement, allocation.ExitFailed)
	assert.Equal(t, original.Result.Indexes, node.GetSnapshot().AllocatedGPUs)
}

func TestFailedPodIsReleasedWithoutStopEvent(t *testing.T) {
	testCases := []struct {
		name          string
		restartsAgent bool
	}{
		{"without agent restart", false},
		{"with agent restart", true},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			cpuOnly := node.RunPod(newCPUOnlyPod("cpu-only"))
			pod := allocationtest.NewPinnedPod("invalid-command", 4, 8).WithRestartPolicy(v1.RestartPolicyNever)
			node.AddPods(pod)
			_, err := node.CreateContainer(node.BuildContainerSpec(pod, "main"))
			require.NoError(t, err)
			if testCase.restartsAgent {
				node.RestartAgent(nil)
			}
			node.AddPods(pod.WithPhase(v1.PodFailed))
			assert.Len(t, node.RunPod(podinfotest.NewGPUPod("next", 4)).Result.GPUs, 4)
			assert.Equal(t, node.Machine().AllCPUs(), node.GetCPUs(cpuOnly),
				"the next AllocateContainer result must restore the shared pool")
		})
	}
}

func TestTerminalPodKeepsGPUsUntilContainerStops(t *testing.T) {
	testCases := []struct {
		name         string
		terminatePod func(*allocationtest.Node, podinfotest.Pod)
	}{
		{"force-deleted", (*allocationtest.Node).DeletePod},
		{"deleted", func(node *allocationtest.Node, pod podinfotest.Pod) { node.AddPods(pod.WithDeletionTimestamp()) }},
		{"failed", func(node *allocationtest.Node, pod podinfotest.Pod) { node.AddPods(pod.WithPhase(v1.PodFailed)) }},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			oldPod := podinfotest.NewGPUPod("old", 4)
			newPod := podinfotest.NewGPUPod("new", 1)
			running := node.RunPod(oldPod)
			testCase.terminatePod(node, oldPod)
			node.AddPods(newPod)
			_, err := node.TryStartContainer(newPod, "main")
			require.Error(t, err)
			node.StopContainer(running, allocation.ExitFailed)
			assert.Len(t, node.StartContainer(newPod, "main").Result.GPUs, 1)
		})
	}
}

func TestAllocateContainerRejectsDeletingPod(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithDeletionTimestamp()
	node.AddPods(pod)
	_, err := node.TryStartContainer(pod, "main")
	assert.ErrorContains(t, err, "being deleted")
}

func TestAllocateContainerSkipsUnhealthyGPU(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 3)
	node.AddPods(pod)
	node.SetUnhealthyGPUs(1)
	assert.Equal(t, topology.NewGPUSet(0, 2, 3), node.StartContainer(pod, "main").Result.Indexes)
	assert.Zero(t, node.GetSnapshot().FreeGPUs)
}

func TestUnhealthyGPUIsReplacedOnlyAfterAllGPUContainersStop(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithContainer("second", podinfotest.NewGPULimit(1))
	first := node.RunPod(pod)
	second := node.StartContainer(pod, "second")
	node.SetUnhealthyGPUs(first.Result.Indexes.Lowest())
	node.StopContainer(first, allocation.ExitFailed)
	_, err := node.TryStartContainer(pod, "main")
	require.ErrorContains(t, err, "Xid 79")
	node.StopContainer(second, allocation.ExitFailed)
	assert.True(t, node.StartContainer(pod, "main").Result.Indexes.IsSubsetOf(node.Machine().HealthyGPUs()))
}

func TestBlockedNodeAllowsOnlyContainerRestarts(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	oldPod := podinfotest.NewGPUPod("old", 1)
	newPod := podinfotest.NewGPUPod("new", 1)
	original := node.RunPod(oldPod)
	node.StopContainer(original, allocation.ExitFailed)
	node.UpdateConfig(allocation.Config{BlockedReason: errors.New("conflicting allocator")})
	node.AddPods(newPod)
	_, err := node.TryStartContainer(newPod, "main")
	require.EqualError(t, err, "conflicting allocator")
	assert.Equal(t, original.Result.GPUs, node.StartContainer(oldPod, "main").Result.GPUs)
}

func TestExternalAllocationBlocksNodeUntilPodIsDeleted(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.New("external").WithContainer("main", podinfotest.NewLimit(apis.ResourceGPU, 1))
	node.AddPods(pod)
	spec := node.BuildContainerSpec(pod, "main")
	spec.ExternalPodKey = "default/external"
	container, err := node.CreateContainer(spec)
	require.NoError(t, err)
	assert.Empty(t, container.Result.GPUs)
	node.StopContainer(container, allocation.ExitFailed)
	assert.ErrorContains(t, node.GetSnapshot().GetUnavailableReason(), "default/external",
		"kubelet restarts the container on the same GPU, so that GPU must not be allocated")
	node.DeletePod(pod)
	assert.NoError(t, node.GetSnapshot().GetUnavailableReason())
}

func TestChangeListenerIsCalledOnlyForChanges(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	cpuOnlyPod := newCPUOnlyPod("cpu-only")
	node.AddPods(cpuOnlyPod)
	callCount := 0
	node.AddChangeListener(func() { callCount++ })
	assert.Equal(t, 1, callCount)
	node.UpdateConfig(allocation.Config{})
	node.StopContainer(node.StartContainer(cpuOnlyPod, "main"), allocation.ExitFailed)
	assert.Equal(t, 1, callCount)
	node.RunPod(podinfotest.NewGPUPod("a", 1))
	assert.Greater(t, callCount, 1)
}
