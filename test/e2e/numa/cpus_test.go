//go:build numa

package numa

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestExclusiveCPUsAreWholeCoresOnGPUSocket(t *testing.T) {
	fixture := setUpTest(t)
	for socketIndex := range fixture.socketCPUs {
		fixture.CreatePod(fmt.Sprint("socket-", socketIndex), fixture.withGPUOnSocket(socketIndex),
			WithTopologyMode("link"), WithGuaranteedQoS("2", "256Mi"))
	}
	for socketIndex, localCPUs := range fixture.socketCPUs {
		podName := fmt.Sprint("socket-", socketIndex)
		fixture.runSubtest(podName, func(t *testing.T, fixture numaFixture) {
			fixture.WaitForPodRunning(podName)
			cpus := fixture.readAllowedCPUs(podName)
			assert.Equal(t, 2, cpus.Size())
			assert.True(t, cpus.IsSubsetOf(localCPUs), "CPUs %s are not on socket %d", cpus, socketIndex)
			fixture.requireWholeCores(cpus)
		})
	}
}

func TestExclusiveCPUsAreProportionalToGPUsPerSocket(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("two-sockets", WithGPUs(6), WithTopologyMode("link"), WithGuaranteedQoS("6", "256Mi"))
	var gpuCounts [2]int
	for _, gpuIndex := range fixture.ProbeContainer("two-sockets").GPUs {
		gpuCounts[getGPUSocket(gpuIndex)]++
	}
	require.ElementsMatch(t, []int{4, 2}, gpuCounts[:], "the test requires unequal GPU counts per socket")
	cpus := fixture.readAllowedCPUs("two-sockets")
	var cpuCounts [2]int
	for i, socketCPUs := range fixture.socketCPUs {
		cpuCounts[i] = cpus.Intersection(socketCPUs).Size()
	}
	assert.Equal(t, gpuCounts, cpuCounts)
	fixture.requireWholeCores(cpus)
}

func TestExclusiveCPUsUpdateSharedPool(t *testing.T) {
	fixture := setUpTest(t)
	fixture.CreatePod("no-gpu")
	fixture.StartPod("shared", fixture.withGPUOnSocket(1), WithTopologyMode("numa"))
	fixture.WaitForPodRunning("no-gpu")
	require.Equal(t, fixture.allCPUs.String(), fixture.readAllowedCPUs("no-gpu").String())
	require.Equal(t, fixture.socketCPUs[1].String(), fixture.readAllowedCPUs("shared").String())

	fixture.StartPod("exclusive", fixture.withGPUOnSocket(1), WithTopologyMode("numa"), WithGuaranteedQoS("2", "256Mi"))
	exclusiveCPUs := fixture.readAllowedCPUs("exclusive")
	require.Equal(t, 2, exclusiveCPUs.Size())
	sharedPool := fixture.allCPUs.Difference(exclusiveCPUs)
	fixture.waitForAllowedCPUs("no-gpu", sharedPool)
	fixture.waitForAllowedCPUs("shared", fixture.socketCPUs[1].Difference(exclusiveCPUs))
	fixture.StartPod("later")
	assert.Equal(t, sharedPool.String(), fixture.readAllowedCPUs("later").String())

	fixture.DeletePod("exclusive")
	fixture.waitForAllowedCPUs("no-gpu", fixture.allCPUs)
	fixture.waitForAllowedCPUs("later", fixture.allCPUs)
	fixture.waitForAllowedCPUs("shared", fixture.socketCPUs[1])
}

// resizeCPUs resizes the named pod in place to cpuCount CPUs, waits until its cpuset has that size, and returns it.
func (f numaFixture) resizeCPUs(podName string, cpuCount int) cpuset.CPUSet {
	f.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"containers": [
		{"name": "main", "resources": {"requests": {"cpu": "%[1]d"}, "limits": {"cpu": "%[1]d"}}}
	]}}`, cpuCount)
	_, err := f.Pods().Patch(f.Context(), podName, types.StrategicMergePatchType, patch, metav1.PatchOptions{},
		"resize")
	require.NoError(f, err)
	var cpus cpuset.CPUSet
	f.WaitUntil(fmt.Sprintf("pod %s has %d CPUs", podName, cpuCount), func(context.Context) error {
		cpus = f.readAllowedCPUs(podName)
		return framework.CheckCondition(cpus.Size() == cpuCount, "CPU affinity is %s", cpus)
	})
	return cpus
}

func TestInPlaceResizeUpdatesExclusiveCPUs(t *testing.T) {
	fixture := setUpTest(t)
	fixture.CreatePod("no-gpu")
	original := fixture.StartPod("exclusive", fixture.withGPUOnSocket(1), WithTopologyMode("numa"),
		WithGuaranteedQoS("2", "256Mi"))
	fixture.WaitForPodRunning("no-gpu")
	require.Equal(t, 2, fixture.readAllowedCPUs("exclusive").Size())
	steps := []struct {
		name     string
		cpuCount int
	}{{"increase", 4}, {"decrease", 2}}
	for _, step := range steps {
		fixture.runSubtest(step.name, func(t *testing.T, fixture numaFixture) {
			cpus := fixture.resizeCPUs("exclusive", step.cpuCount)
			assert.True(t, cpus.IsSubsetOf(fixture.socketCPUs[1]), "CPUs %s are not on the GPU's socket", cpus)
			fixture.requireWholeCores(cpus)
			fixture.waitForAllowedCPUs("no-gpu", fixture.allCPUs.Difference(cpus))
		})
	}
	resized := fixture.WaitForPodRunning("exclusive")
	assert.Equal(t, original.Status.ContainerStatuses[0].ContainerID, resized.Status.ContainerStatuses[0].ContainerID,
		"the container was restarted")
}
