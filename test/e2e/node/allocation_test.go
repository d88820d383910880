package node

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestTopologyModeAllocatesOnlyBestPair(t *testing.T) {
	fixture := setUpTest(t)
	machine := fixture.machine
	fixture.CreatePod("no-gpu")
	fixture.StartPod("filler", WithExactGPUs(machine, 0, 1, 2))
	for _, mode := range []string{"link", "numa"} {
		fixture.runSubtest(mode, func(t *testing.T, fixture nodeFixture) {
			pod := fixture.StartPod(mode, WithTopologyMode(mode), WithGuaranteedQoS("2", "4Gi"), WithGPUs(2),
				WithLimit(apis.ResourceVGPUMemory, "10000"))
			assert.Equal(t, v1.DefaultSchedulerName, pod.Spec.SchedulerName)

			pair := fixture.probeGPUs(pod.Name)
			require.Equal(t, 2, pair.Len())
			assert.Equal(t, "NV2", fixture.getLinkName(pair))
			assert.Equal(t, []int{1}, machine.ListNUMANodeIDs(pair), "NUMA node 0 has only one free GPU")
			assert.Equal(t, machine.ListUUIDs(pair), fixture.ProbeContainer(pod.Name).UUIDs)
			for otherIndex := range (machine.AllGPUs() &^ pair).All() {
				_, err := fixture.ExecInContainer(pod.Name, "cat", machine.GPUs[otherIndex].DeviceNode())
				assert.ErrorContains(t, err, "no such file")
			}

			// On a host with two CPUs only one is local to the GPUs, so the pod also receives a remote CPU.
			cpus := fixture.probeCPUs(pod.Name)
			assert.Equal(t, 2, cpus.Size())
			localCPUs := machine.GPUs[pair.Lowest()].CPUs.CPUSet
			assert.Equal(t, min(2, localCPUs.Size()), cpus.Intersection(localCPUs).Size())

			env, err := fixture.ExecInContainer(pod.Name, "env")
			require.NoError(t, err)
			assert.Contains(t, env, "CUDA_DEVICE_ORDER=PCI_BUS_ID\n")
			message := fixture.WaitForEvent(pod.Name, apis.ReasonGPUsAssigned)
			assert.Contains(t, message, "container main: GPUs "+pair.String())
			fixture.DeletePod(pod.Name)
		})
	}
	assert.Empty(t, fixture.ProbeContainer("no-gpu").GPUs)
}

func TestSingleGPUPodsFillOneNUMANodeFirst(t *testing.T) {
	fixture := setUpTest(t)
	var allocatedGPUs topology.GPUSet
	for _, batch := range [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}} {
		for _, i := range batch {
			fixture.CreatePod(fmt.Sprint("pod-", i), WithGPUs(1))
		}
		var batchGPUs topology.GPUSet
		for _, i := range batch {
			batchGPUs |= fixture.probeGPUs(fmt.Sprint("pod-", i))
		}
		assert.Equal(t, 4, batchGPUs.Len())
		assert.Len(t, fixture.machine.ListNUMANodeIDs(batchGPUs), 1)
		allocatedGPUs |= batchGPUs
	}
	assert.Equal(t, fixture.machine.AllGPUs(), allocatedGPUs)

	fixture.CreatePod("pending", WithGPUs(1))
	fixture.WaitForPodUnschedulable("pending")
	releasedGPUs := fixture.probeGPUs("pod-5")
	fixture.DeletePod("pod-5")
	assert.Equal(t, releasedGPUs, fixture.probeGPUs("pending"))
}

func TestInitContainersReuseGPUsExceptSidecars(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("filler", WithExactGPUs(fixture.machine, 0, 1, 2, 3, 4, 5))
	freeGPUs := topology.NewGPUSet(6, 7)

	fixture.StartPod("with-init", WithGPUs(2), WithInitContainer("init"), WithGPUs(2))
	assert.Equal(t, freeGPUs.List(), fixture.ReadLoggedProbe("with-init", "init").GPUs)
	assert.Equal(t, freeGPUs, fixture.probeGPUs("with-init"))
	fixture.DeletePod("with-init")

	fixture.StartPod("with-sidecar", WithGPUs(1), WithSidecar("sidecar"), WithGPUs(1), WithContainer("no-gpu"))
	assert.ElementsMatch(t,
		[]topology.GPUSet{topology.NewGPUSet(6), topology.NewGPUSet(7)},
		[]topology.GPUSet{fixture.probeGPUs("with-sidecar/main"), fixture.probeGPUs("with-sidecar/sidecar")})
	assert.Zero(t, fixture.probeGPUs("with-sidecar/no-gpu"))
	fixture.DeletePod("with-sidecar")
	fixture.DeletePod("filler")

	// These two pods leave GPUs 1 and 5 free, which are connected by NVLink.
	fixture.StartPod("filler", WithExactGPUs(fixture.machine, 0, 2, 3, 4, 6))
	fixture.StartPod("other", WithExactGPUs(fixture.machine, 7))
	fixture.StartPod("strict", WithTopologyMode("link-strict"), WithGPUs(2), WithInitContainer("init"), WithGPUs(1))
	assert.Equal(t, topology.NewGPUSet(1, 5), fixture.probeGPUs("strict"))
	assert.Subset(t, []int{1, 5}, fixture.ReadLoggedProbe("strict", "init").GPUs)
}

func TestMultiContainerPodReceivesDisjointNUMALocalGPUs(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("pod", WithTopologyMode("numa-strict"), WithGPUs(2),
		WithContainer("second"), WithGPUs(4),
		WithContainer("third"), WithGPUs(2))
	var allocatedGPUs topology.GPUSet
	for _, containerName := range []string{"main", "second", "third"} {
		gpus := fixture.probeGPUs("pod/" + containerName)
		assert.Len(t, fixture.machine.ListNUMANodeIDs(gpus), 1, "NUMA nodes of container %s", containerName)
		allocatedGPUs |= gpus
	}
	assert.Equal(t, fixture.machine.AllGPUs(), allocatedGPUs)
}

func TestContainerRestartKeepsGPUsAndCPUs(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("filler", WithGPUs(4))
	fixture.StartPod("restarted", WithTopologyMode("link"), WithGuaranteedQoS("1", "64Mi"), WithGPUs(2))
	expected := fixture.ProbeContainer("restarted")
	require.NoError(t, syscall.Kill(fixture.WaitForPID(fixture.node, "restarted"), syscall.SIGKILL))
	fixture.CreatePod("next", WithTopologyMode("link"), WithGPUs(2))
	fixture.WaitForContainerRestart("restarted")
	assert.Equal(t, expected, fixture.ProbeContainer("restarted"))
	allocatedGPUs := fixture.probeGPUs("filler") | fixture.probeGPUs("restarted") | fixture.probeGPUs("next")
	assert.Equal(t, fixture.machine.AllGPUs(), allocatedGPUs)
}

func TestTerminalPodsReleaseGPUs(t *testing.T) {
	fixture := setUpTest(t)
	jobPod := NewPod("job", WithGPUs(8), WithCommand("sleep", "0.1"), WithRestartPolicyNever())
	job := &batchv1.Job{
		Name: "job",
		Spec: batchv1.JobSpec{Completions: new(int32(2)), Template: v1.PodTemplateSpec{Spec: jobPod.Spec}},
	}
	_, err := fixture.Client.BatchV1().Jobs(fixture.Namespace).Create(t.Context(), job, metav1.CreateOptions{})
	require.NoError(t, err)
	fixture.RunKubectl("", "wait", "job/job", "--for=condition=complete", "--timeout=2m")

	fixture.CreatePod("invalid-command", WithGPUs(8), WithCommand("no-such-program"), WithRestartPolicyNever())
	fixture.WaitForPodFailed("invalid-command")
	fixture.StartPod("next", WithGPUs(8))
	assert.Equal(t, fixture.machine.AllGPUs(), fixture.probeGPUs("next"))
}

func TestForceDeletedPodReleasesGPUsOnlyAfterExit(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("old", WithGPUs(8), WithCommand("ignore-sigterm"),
		WithPodMutation(func(pod *v1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(5)) }))
	oldPID := fixture.WaitForPID(fixture.node, "old")
	fixture.CreatePod("new", WithGPUs(8))
	fixture.WaitForPodUnschedulable("new")

	forceDelete := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	require.NoError(t, fixture.Pods().Delete(t.Context(), "old", forceDelete))
	fixture.WaitForPID(fixture.node, "new")
	assert.NoDirExists(t, "/proc/"+strconv.Itoa(oldPID))
	assert.Equal(t, fixture.machine.AllGPUs(), fixture.probeGPUs("new"))
}

func TestNICInjectionSelectsNearestAllowedNIC(t *testing.T) {
	fixture := setUpTest(t)
	fixture.CreatePod("default-env", WithExactGPUs(fixture.machine, 2, 3), WithAnnotation(apis.AnnotationNIC, " Near "))
	fixture.CreatePod("custom-env", WithExactGPUs(fixture.machine, 4),
		WithAnnotation(apis.AnnotationNIC, "near-strict"), withEnv("NCCL_IB_HCA", "custom"))
	fixture.CreatePod("no-nic", WithExactGPUs(fixture.machine, 0))
	testCases := []struct{ podName, expectedNIC, expectedHCA string }{
		{podName: "default-env", expectedNIC: "mlx5_1", expectedHCA: "=mlx5_1"},
		{podName: "custom-env", expectedNIC: "mlx5_2", expectedHCA: "custom"},
	}
	for _, testCase := range testCases {
		fixture.runSubtest(testCase.podName, func(t *testing.T, fixture nodeFixture) {
			assert.Equal(t, []string{testCase.expectedNIC}, fixture.ProbeContainer(testCase.podName).NICs)
			env, err := fixture.ExecInContainer(testCase.podName, "env")
			require.NoError(t, err)
			assert.Contains(t, env, "NCCL_IB_HCA="+testCase.expectedHCA+"\n")
			_, err = fixture.ExecInContainer(testCase.podName, "cat", "/dev/infiniband/rdma_cm")
			assert.NoError(t, err)
		})
	}
	assert.Empty(t, fixture.ProbeContainer("no-nic").NICs)

	// The NIC nearest to GPU 7 is not in the chart value "nics".
	fixture.CreatePod("unlisted", WithExactGPUs(fixture.machine, 7), WithAnnotation(apis.AnnotationNIC, "near-strict"))
	fixture.WaitForEvent("unlisted", apis.ReasonAllocationRejected)
	fixture.AssertNeverStarted("unlisted")
}

// withEnv sets the environment of the current container to one variable.
func withEnv(name, value string) Option {
	return WithContainerMutation(func(container *v1.Container) {
		container.Env = []v1.EnvVar{{Name: name, Value: value}}
	})
}

func TestAssignmentMetricMatchesContainerGPUs(t *testing.T) {
	const assignmentFormat = `gpu_affinity_assignment{container="main",namespace=%q,pod="pod",uuid=%q} 1`
	fixture := setUpTest(t)
	fixture.StartPod("pod", WithTopologyMode("numa"), WithGPUs(3))
	uuids := fixture.ProbeContainer("pod").UUIDs
	metrics := fixture.ScrapeMetrics(fixture.node)
	require.Len(t, uuids, 3)
	for _, uuid := range uuids {
		assert.Contains(t, metrics, fmt.Sprintf(assignmentFormat, fixture.Namespace, uuid))
	}
	assert.Contains(t, metrics, `gpu_affinity_free_gpus{group="all"} 5`)
	assert.Contains(t, metrics, `gpu_affinity_decisions_total{mode="numa",outcome="granted"}`)
	assert.Contains(t, metrics, `gpu_affinity_hook_seconds_count{hook="CreateContainer"}`)

	fixture.DeletePod("pod")
	fixture.WaitUntil("the assignment series are removed", func(context.Context) error {
		hasAssignment := strings.Contains(fixture.ScrapeMetrics(fixture.node), "gpu_affinity_assignment{")
		return framework.CheckCondition(!hasAssignment, "gpu_affinity_assignment still has a series")
	})
}
