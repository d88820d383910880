package allocation_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func newTerminatedPods(podCount int) []*podinfo.Pod {
	pods := make([]*podinfo.Pod, podCount)
	for i := range pods {
		pods[i] = podinfotest.NewGPUPod(fmt.Sprint("job", i), 1).WithPhase(v1.PodSucceeded).ToPodInfo()
	}
	return pods
}

// Each reconciliation calls the listeners once and iterates over the pods of
// Snapshot.Pods, so these two counts measure the work without a clock.
func TestTerminatedPodsCauseNoReconciliationWork(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1)
	node.StopContainer(node.RunPod(pod), allocation.ExitSucceeded)
	node.AddPods(pod.WithPhase(v1.PodSucceeded))
	callCount := 0
	node.AddChangeListener(func() { callCount++ })
	for _, terminatedPod := range newTerminatedPods(100) {
		node.SetPod(terminatedPod)
	}
	assert.Equal(t, 1, callCount, "only AddChangeListener calls the listener")
	assert.Empty(t, node.GetSnapshot().Pods)
}

func TestAllocateContainerRejectsTerminatedPod(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithPhase(v1.PodFailed)
	node.AddPods(pod)
	_, err := node.TryStartContainer(pod, "main")
	assert.ErrorContains(t, err, "has terminated")
}

func TestSynchronizeRestoresRunningContainerOfTerminatedPod(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1)
	container := node.RunPod(pod)
	node.AddPods(pod.WithPhase(v1.PodFailed))
	assert.Empty(t, node.RestartAgent(nil))
	assert.Equal(t, container.Result.Indexes, node.GetSnapshot().AllocatedGPUs)
	node.StopContainer(container, allocation.ExitFailed)
	assert.Zero(t, node.GetSnapshot().AllocatedGPUs)
}

func BenchmarkStartWithTerminatedPods(b *testing.B) {
	machine := presets.NewMachine("t4-4")
	for _, podCount := range []int{2500, 5000, 12500} {
		b.Run(fmt.Sprint(podCount), func(b *testing.B) {
			pods := newTerminatedPods(podCount)
			for b.Loop() {
				manager := allocation.NewManager(machine, allocation.Config{})
				for _, pod := range pods {
					manager.SetPod(pod)
				}
				manager.Synchronize(nil)
			}
		})
	}
}

func TestMirrorPodReservesNoGPUs(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.AddPods(podinfotest.NewGPUPod("static", 4).WithAnnotation(v1.MirrorPodAnnotationKey, "hash"))
	snapshot := node.GetSnapshot()
	assert.Empty(t, snapshot.Pods)
	assert.Equal(t, node.Machine().AllGPUs(), snapshot.FreeGPUs)
	assert.Len(t, snapshot.BoundPods, 1, "the scheduler still counts the pod's requests")
}
