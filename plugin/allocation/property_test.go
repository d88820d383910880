package allocation_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

// simulation applies random events to a node. It generates only sequences that kubelet and the runtime can produce.
type simulation struct {
	*allocationtest.Node
	t      *testing.T
	random *rand.Rand
	pods   []*simulatedPod
	// staleCheckpoint is the checkpoint of an earlier step, or nil.
	staleCheckpoint *allocation.Checkpoint
	// expectedCPUs has the first exclusive cpuset of each container, keyed by container ID.
	expectedCPUs map[string]string
}

// simulatedPod is kubelet's state for one pod.
type simulatedPod struct {
	podinfotest.Pod
	// nextInitIndex is the index after the last completed init container.
	nextInitIndex int
	isDeleting    bool
	// runningContainers is keyed by container name.
	runningContainers map[string]*allocationtest.Container
	// expectedGPUs has the UUIDs that each container must get again when it restarts, keyed by container name.
	expectedGPUs map[string][]string
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *simulation) generateLimits() []podinfotest.Limit {
	return []podinfotest.Limit{
		podinfotest.NewGPULimit(pickRandom(s.random, 0, 1, 1, 1, 2, 2, 4)),
		podinfotest.NewGPUMemoryLimit(pickRandom(s.random, 0, 0, 5000, 14000)),
		podinfotest.NewLimit(v1.ResourceCPU, pickRandom(s.random, 0, 2, 9, 23, 40)),
	}
}

func (s *simulation) generatePod() podinfotest.Pod {
	pod := podinfotest.New(fmt.Sprintf("pod%d", s.random.Uint32())).
		WithRequiredPlugins().
		WithGuaranteedQoS().
		WithNamespace(pickRandom(s.random, "a", "b")).
		WithTopologyMode(pickRandom(s.random, "", "link", "numa", "link-strict", "numa-strict")).
		WithAnnotation(apis.AnnotationDevicePolicy, pickRandom(s.random, "binpack", "spread")).
		WithAnnotation(apis.AnnotationIsolation, pickRandom(s.random, "", "", "", "", "", "", "", "", "gpu", "node"))
	for i := range pickRandom(s.random, 0, 0, 1, 2) {
		addInitContainer := pickRandom(s.random, pod.WithInitContainer, pod.WithSidecar)
		addInitContainer(fmt.Sprintf("init%d", i), s.generateLimits()...)
	}
	for i := range pickRandom(s.random, 1, 1, 2) {
		pod.WithContainer(fmt.Sprintf("app%d", i), s.generateLimits()...)
	}
	return pod
}

// bindPod adds a random pod, and checks that no other pod loses its reservation.
func (s *simulation) bindPod() {
	newPod := s.generatePod()
	var podsWithoutError []podinfotest.Pod
	for _, pod := range s.pods {
		if !pod.isDeleting && s.GetPodStatus(pod.Pod).AllocationError == nil {
			podsWithoutError = append(podsWithoutError, pod.Pod)
		}
	}
	s.AddPods(newPod)
	for _, pod := range podsWithoutError {
		require.NoError(s.t, s.GetPodStatus(pod).AllocationError, "a new pod displaced %s", pod.Name)
	}
	s.pods = append(s.pods, &simulatedPod{
		Pod:               newPod,
		runningContainers: map[string]*allocationtest.Container{},
		expectedGPUs:      map[string][]string{},
	})
}

// advancePod starts the pod's next container, or completes its running init container.
func (s *simulation) advancePod(pod *simulatedPod) {
	if pod.isDeleting {
		return
	}
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		runsToCompletion := i < len(pod.Spec.InitContainers) && spec.RestartPolicy == nil
		if runsToCompletion && i < pod.nextInitIndex {
			continue
		}
		if pod.runningContainers[spec.Name] == nil {
			s.startContainer(pod, spec.Name)
			return
		}
		if runsToCompletion {
			s.stopContainer(pod, spec.Name, allocation.ExitSucceeded)
			pod.nextInitIndex = i + 1
			return
		}
	}
}

// startContainer tries to start a container, and checks its GPUs and CPUs against the pod's request.
func (s *simulation) startContainer(pod *simulatedPod, containerName string) {
	container, err := s.TryStartContainer(pod.Pod, containerName)
	if expected := pod.expectedGPUs[containerName]; expected != nil {
		require.NoError(s.t, err)
		require.Equal(s.t, expected, container.Result.GPUs, "a container restart changed the GPUs")
	}
	if err != nil {
		return
	}
	podInfo := pod.ToPodInfo()
	expectedGPUCount := 0
	if containerIndex := podInfo.FindContainerIndex(containerName); containerIndex >= 0 {
		expectedGPUCount = podInfo.Containers[containerIndex].GPUCount
		require.True(s.t, s.GetSnapshot().GPUAllocator.SatisfiesMode(podInfo.GPURequest.Mode, container.Result.Indexes))
	}
	require.Len(s.t, container.Result.GPUs, expectedGPUCount)
	require.True(s.t, container.Result.Indexes.IsSubsetOf(s.Machine().HealthyGPUs()))
	isEligible := expectedGPUCount > 0 && container.MilliCPU > 0 && pod.Annotations[apis.AnnotationTopologyMode] != ""
	if isEligible && !container.Result.ExclusiveCPUs {
		require.Contains(s.t, container.Result.CPUWarning, "CPUs shared", "%s has no exclusive CPUs", container.ID)
	}
	pod.runningContainers[containerName] = container
	if s.GetPodGPUs(pod.Pod).IsSubsetOf(s.Machine().HealthyGPUs()) {
		pod.expectedGPUs[containerName] = container.Result.GPUs
	}
}

func (s *simulation) stopContainer(pod *simulatedPod, containerName string, exitStatus allocation.ExitStatus) {
	s.StopContainer(pod.runningContainers[containerName], exitStatus)
	delete(pod.runningContainers, containerName)
}

func (s *simulation) crashRandomContainer(pod *simulatedPod) {
	if len(pod.runningContainers) == 0 {
		return
	}
	containerName := pickRandom(s.random, slices.Sorted(maps.Keys(pod.runningContainers))...)
	s.stopContainer(pod, containerName, allocation.ExitFailed)
}

// advanceDeletion starts a forced or graceful deletion of the pod.
// If the deletion has already started, it stops the containers and removes the pod.
func (s *simulation) advanceDeletion(pod *simulatedPod) {
	if pod.isDeleting {
		for len(pod.runningContainers) > 0 {
			s.crashRandomContainer(pod)
		}
		s.DeletePod(pod.Pod)
		s.pods = slices.DeleteFunc(s.pods, func(other *simulatedPod) bool { return other == pod })
		return
	}
	pod.isDeleting = true
	isForced := pickRandom(s.random, true, false)
	if isForced {
		s.DeletePod(pod.Pod)
	} else {
		s.AddPods(pod.WithDeletionTimestamp())
	}
}

// clearExpectedGPUs allows restarted containers to get other GPUs, as they can after a fault or a lost checkpoint.
func (s *simulation) clearExpectedGPUs() {
	for _, pod := range s.pods {
		clear(pod.expectedGPUs)
	}
}

func (s *simulation) applyRandomEvent() {
	switch percentile := s.random.IntN(100); {
	case len(s.pods) == 0 || (percentile < 15 && len(s.pods) < 8):
		s.bindPod()
	case percentile < 62:
		s.advancePod(pickRandom(s.random, s.pods...))
	case percentile < 72:
		s.crashRandomContainer(pickRandom(s.random, s.pods...))
	case percentile < 86:
		s.advanceDeletion(pickRandom(s.random, s.pods...))
	case percentile < 89:
		const noGPU = -1
		s.SetUnhealthyGPUs(pickRandom(s.random, noGPU, s.random.IntN(len(s.Machine().GPUs))))
		s.clearExpectedGPUs()
	case percentile < 92:
		require.Empty(s.t, s.ReconnectRuntime())
	case percentile < 96:
		s.staleCheckpoint = new(s.GetCheckpoint())
		require.Empty(s.t, s.RestartAgent(s.staleCheckpoint))
	default:
		require.Empty(s.t, s.RestartAgent(pickRandom(s.random, nil, s.staleCheckpoint)))
		s.clearExpectedGPUs()
	}
}

// checkGPUInvariants checks the GPUs that the running containers received against the machine and the snapshot.
func (s *simulation) checkGPUInvariants() {
	machine := s.Machine()
	snapshot := s.GetSnapshot()
	usedMiB := make([]int, len(machine.GPUs))
	for _, container := range s.Containers {
		require.True(s.t, container.Result.Indexes.IsSubsetOf(snapshot.AllocatedGPUs),
			"AllocatedGPUs lacks the GPUs of %s", container.ID)
		for gpuIndex := range container.Result.Indexes.All() {
			capacityMiB := machine.GPUs[gpuIndex].MemoryMiB
			usedMiB[gpuIndex] += cmp.Or(container.Result.MemoryMiB, capacityMiB)
			require.LessOrEqual(s.t, usedMiB[gpuIndex], capacityMiB, "GPU %d is overcommitted", gpuIndex)
		}
	}
	for _, remaining := range snapshot.RemainingCapacity {
		require.GreaterOrEqual(s.t, remaining.MemoryMiB, 0)
	}
	for _, pod := range s.pods {
		requestedCount := pod.ToPodInfo().ResourceRequests[apis.ResourceVGPUNumber]
		require.LessOrEqual(s.t, int64(s.GetPodGPUs(pod.Pod).Len()), requestedCount,
			"%s has more GPUs than it requests", pod.Name)
	}
}

// hasExclusiveCPUs reports whether a container received exclusive CPUs, at its creation or from a later Synchronize.
func hasExclusiveCPUs(snapshot allocation.Snapshot, container *allocationtest.Container) bool {
	if container.Result.ExclusiveCPUs {
		return true
	}
	for _, status := range snapshot.Pods {
		for _, containerAllocation := range status.Allocations {
			if status.Pod.UID == container.PodUID && containerAllocation.Container == container.Name {
				return containerAllocation.ExclusiveCPUs
			}
		}
	}
	return false
}

// checkCPUInvariants checks the cpusets in the runtime: exclusive cpusets are pairwise disjoint and never change,
// no other container runs on them, and the shared pool is not empty. cpuOnly must run on the whole shared pool.
func (s *simulation) checkCPUInvariants(cpuOnly *allocationtest.Container) {
	snapshot := s.GetSnapshot()
	exclusiveCPUs := cpuset.New()
	var sharedContainers []*allocationtest.Container
	for _, container := range s.Containers {
		if !hasExclusiveCPUs(snapshot, container) {
			require.NotContains(s.t, s.expectedCPUs, container.ID, "%s lost its exclusive CPUs", container.ID)
			sharedContainers = append(sharedContainers, container)
			continue
		}
		cpus := s.GetCPUs(container)
		require.Equal(s.t, container.MilliCPU, 1000*cpus.Size(), "%s has the wrong CPU count", container.ID)
		require.Empty(s.t, cpus.Intersection(exclusiveCPUs).List(), "%s overlaps an exclusive cpuset", container.ID)
		exclusiveCPUs = exclusiveCPUs.Union(cpus)
		if _, isRecorded := s.expectedCPUs[container.ID]; !isRecorded {
			s.expectedCPUs[container.ID] = container.CPUs
		}
		require.Equal(s.t, s.expectedCPUs[container.ID], container.CPUs, "the CPUs of %s changed", container.ID)
	}
	sharedPool := s.Machine().AllCPUs().Difference(exclusiveCPUs)
	require.False(s.t, sharedPool.IsEmpty(), "the shared pool is empty")
	for _, container := range sharedContainers {
		require.Empty(s.t, s.GetCPUs(container).Difference(sharedPool).List(),
			"%s runs on the exclusive CPUs of another container", container.ID)
	}
	require.Equal(s.t, sharedPool.String(), s.GetCPUs(cpuOnly).String())
}

func TestInvariantsUnderRandomEvents(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			presetName := pickRandom(random, "dgx1-v100", "bridge-pairs", "t4-4")
			config := allocation.Config{Sharing: pickRandom(random, apis.SharingOff, apis.SharingTrusted)}
			simulator := &simulation{
				Node:         allocationtest.New(t, presetName, config),
				t:            t,
				random:       random,
				expectedCPUs: map[string]string{},
			}
			cpuOnly := simulator.RunPod(newCPUOnlyPod("cpu-only"))
			for range 200 {
				simulator.applyRandomEvent()
				simulator.checkGPUInvariants()
				simulator.checkCPUInvariants(cpuOnly)
			}
			for len(simulator.pods) > 0 {
				simulator.advanceDeletion(simulator.pods[0])
			}
			assert.Empty(t, simulator.GetSnapshot().Pods, "an allocation leaked")
			assert.Equal(t, simulator.Machine().AllCPUs(), simulator.GetCPUs(cpuOnly))
		})
	}
}
