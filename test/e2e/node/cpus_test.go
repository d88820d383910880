package node

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestTopologyModePinsToLocalCPUs(t *testing.T) {
	fixture := setUpTest(t)
	machine := fixture.machine
	fixture.CreatePod("socket-0", WithTopologyMode("link"), WithExactGPUs(machine, 0, 3))
	fixture.CreatePod("socket-1", WithTopologyMode("numa"), WithExactGPUs(machine, 4, 7),
		WithGuaranteedQoS("500m", "64Mi"))
	fixture.CreatePod("unpinned", WithExactGPUs(machine, 1))
	assert.Equal(t, machine.GPUs[0].CPUs.String(), fixture.ProbeContainer("socket-0").CPUs)
	assert.Equal(t, machine.GPUs[4].CPUs.String(), fixture.ProbeContainer("socket-1").CPUs)
	assert.NotEqual(t, fixture.ProbeContainer("socket-0").CPUs, fixture.ProbeContainer("socket-1").CPUs)
	assert.Equal(t, machine.AllCPUs().String(), fixture.ProbeContainer("unpinned").CPUs)
}

func TestExclusiveCPUsUpdateSharedPoolAndPreserveGPUs(t *testing.T) {
	fixture := setUpTest(t)
	allCPUs := fixture.machine.AllCPUs()
	fixture.CreatePod("best-effort")
	fixture.StartPod("earlier", WithExactGPUs(fixture.machine, 0))
	fixture.StartPod("exclusive", WithTopologyMode("numa"), WithExactGPUs(fixture.machine, 6, 7),
		WithGuaranteedQoS("1", "64Mi"))
	exclusiveCPUs := fixture.probeCPUs("exclusive")
	assert.Equal(t, 1, exclusiveCPUs.Size())
	assert.True(t, exclusiveCPUs.IsSubsetOf(fixture.machine.GPUs[6].CPUs.CPUSet))
	fixture.StartPod("later")
	sharedPoolPods := []string{"best-effort", "earlier", "later"}
	for _, podName := range sharedPoolPods {
		fixture.WaitForCPUs(podName, allCPUs.Difference(exclusiveCPUs).String())
	}
	// A cpuset update rebuilds the device cgroup rules from the OCI spec, which must therefore list the GPUs.
	assert.Equal(t, []int{0}, fixture.ProbeContainer("earlier").GPUs)

	fixture.DeletePod("exclusive")
	for _, podName := range sharedPoolPods {
		fixture.WaitForCPUs(podName, allCPUs.String())
	}
	assert.Equal(t, []int{0}, fixture.ProbeContainer("earlier").GPUs)
}

func TestRequestForAllCPUsFallsBackToSharedPool(t *testing.T) {
	fixture := setUpTest(t)
	allCPUs := fixture.machine.AllCPUs()
	fixture.CreatePod("other")
	fixture.StartPod("all-cpus", WithTopologyMode("link"), WithGPUs(1),
		WithGuaranteedQoS(strconv.Itoa(allCPUs.Size()), "64Mi"))
	assert.Contains(t, fixture.WaitForEvent("all-cpus", apis.ReasonCPUsNotIdeal), "CPUs shared")
	assert.Equal(t, allCPUs.String(), fixture.ProbeContainer("all-cpus").CPUs)
	assert.Equal(t, allCPUs.String(), fixture.ProbeContainer("other").CPUs)
}

func TestResourceUpdatesDuringPinningDoNotDeadlockContainerd(t *testing.T) {
	const (
		updateTimeout  = 30 * time.Second
		updateInterval = 20 * time.Millisecond
	)
	fixture := setUpTest(t)
	pod := fixture.StartPod("updated")
	containerID := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	criClient := fixture.NewCRIClient(fixture.node)
	loopCtx, stopUpdates := context.WithCancel(t.Context())
	var updater sync.WaitGroup
	updateCount := 0
	updater.Go(func() {
		for loopCtx.Err() == nil {
			ctx, cancel := context.WithTimeout(t.Context(), updateTimeout)
			_, err := criClient.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
				ContainerId: containerID,
				Linux:       &runtimeapi.LinuxContainerResources{CpuShares: int64(2 + updateCount%2)},
			})
			cancel()
			assert.NoError(t, err)
			time.Sleep(updateInterval)
			updateCount++
		}
	})
	for i := range 4 {
		podName := fmt.Sprint("exclusive-", i)
		fixture.StartPod(podName, WithTopologyMode("link"), WithGPUs(1), WithGuaranteedQoS("1", "64Mi"))
		fixture.DeletePod(podName)
	}
	stopUpdates()
	updater.Wait()
	assert.Greater(t, updateCount, 10)
	fixture.WaitForCPUs("updated", fixture.machine.AllCPUs().String())
}

func TestChartValuesReserveCPUsOrDisablePinning(t *testing.T) {
	fixture := setUpTest(t)
	localCPUs := fixture.machine.GPUs[0].CPUs.CPUSet
	fixture.SetChartValues("reservedCPUs=" + strings.ReplaceAll(localCPUs.String(), ",", `\,`))
	fixture.StartPod("exclusive", WithTopologyMode("numa"), WithExactGPUs(fixture.machine, 0),
		WithGuaranteedQoS("1", "64Mi"))
	assert.Empty(t, fixture.probeCPUs("exclusive").Intersection(localCPUs).List())
	fixture.DeletePod("exclusive")

	fixture.SetChartValues("pinCPUs=false")
	fixture.StartPod("unpinned", WithTopologyMode("numa"), WithGPUs(1), WithGuaranteedQoS("1", "64Mi"))
	assert.Equal(t, fixture.machine.AllCPUs().String(), fixture.ProbeContainer("unpinned").CPUs)
}
