package inventory

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// eventTimeout limits the wait for an event that a passing test receives immediately.
const eventTimeout = 30 * time.Second

func TestRefreshWithUnchangedMachine(t *testing.T) {
	node := setUpTest(t, "dgx-h100")
	firstMachine := node.refreshMachine()
	assert.Same(t, firstMachine, node.refreshMachine())
	assert.Equal(t, 1, node.generatedSpecCount)
	assert.Empty(t, node.healthChanges)
}

func TestRefreshWithGPULostAtStartup(t *testing.T) {
	node := setUpTest(t, "t4-4")
	node.GPUs[1].IsLost = true
	machine := node.refreshMachine()
	assert.Empty(t, machine.GPUs[1].UUID)
	assert.Equal(t, topology.UnknownMinor, machine.GPUs[1].Minor)
	allocationNode := allocationtest.New(t, "t4-4", allocation.Config{})
	allocationNode.SetMachine(machine)
	assert.Equal(t, topology.NewGPUSet(0, 2, 3), allocationNode.RunPod(podinfotest.NewGPUPod("a", 3)).Result.Indexes)

	node.GPUs[1].IsLost = false
	assert.Contains(t, node.refreshMachine().GPUs[1].UUID, "GPU-")
	gpuSpec := node.readSpecFile("gpu")
	assert.Contains(t, gpuSpec, node.refreshMachine().GPUs[1].UUID, "the spec is written before the GPU is advertised")
	require.Len(t, node.healthChanges, 2)
	assert.False(t, node.healthChanges[0].isHealthy)
	assert.Regexp(t, `^GPU 1 .* is unhealthy: NVML query failed`, node.healthChanges[0].message)
	assert.True(t, node.healthChanges[1].isHealthy)
	assert.Regexp(t, `^GPU 1 .* is healthy again$`, node.healthChanges[1].message)
}

func TestRefreshPreservesIdentityAndLinksOfLostGPU(t *testing.T) {
	node := setUpTest(t, "dgx1-v100")
	before := node.refreshMachine()
	node.GPUs[1].IsLost = true
	after := node.refreshMachine()
	assert.Equal(t, before.AllGPUs()&^topology.NewGPUSet(1), after.HealthyGPUs())
	assert.Equal(t, before.GPUs[1].UUID, after.GPUs[1].UUID)
	assert.Equal(t, before.Paths, after.Paths)
	assert.Same(t, after, node.refreshMachine())
	assert.Len(t, node.healthChanges, 1)
	assert.Equal(t, 1, node.generatedSpecCount, "a fault does not regenerate the CDI spec")
}

func TestRefreshWithInactiveNVLink(t *testing.T) {
	node := setUpTest(t, "bridge-pairs")
	node.refreshMachine()
	for i := range node.GPUs[0].Ports {
		node.GPUs[0].Ports[i].State = nvml.NVLINK_STATE_INACTIVE
		node.GPUs[1].Ports[i].State = nvml.NVLINK_STATE_INACTIVE
	}
	machine := node.refreshMachine()
	assert.Equal(t, machine.AllGPUs(), machine.HealthyGPUs())
	assert.Zero(t, machine.GetNVLinkPeers(0))
	expected := []healthChange{{isHealthy: false, message: "the link between GPUs 0 and 1 is now NODE, not NV4"}}
	assert.Equal(t, expected, node.healthChanges)
}

func TestRefreshWithGPUInMIGMode(t *testing.T) {
	node := setUpTest(t, "dgx-a100")
	node.GPUs[3].GetMigModeFunc = func() (int, int, nvml.Return) {
		return nvml.DEVICE_MIG_ENABLE, nvml.DEVICE_MIG_ENABLE, nvml.SUCCESS
	}
	machine := node.refreshMachine()
	assert.Equal(t, machine.AllGPUs()&^topology.NewGPUSet(3), machine.HealthyGPUs())
	expectedMessage := "GPU 3 (" + machine.GPUs[3].UUID + ") is unhealthy: in MIG mode"
	assert.Equal(t, []healthChange{{isHealthy: false, message: expectedMessage}}, node.healthChanges)
}

func TestRefreshWithNICPatterns(t *testing.T) {
	node := setUpTest(t, "dgx-h100")
	assert.Len(t, node.refreshMachine().NICs, 8, "without NICPatterns, every NIC affects GPU selection")
	assert.Empty(t, node.readSpecFile("nic"))

	node.recreateMonitor()
	node.monitor.NICPatterns = []string{"mlx5_1"}
	require.NoError(t, os.MkdirAll(filepath.Join(node.hostRoot, "dev/infiniband"), 0o755))
	// Each iteration creates the missing device node, so that the next Refresh reports the following one.
	for _, devicePath := range []string{"/dev/infiniband/uverbs1", "/dev/infiniband/rdma_cm"} {
		_, err := node.monitor.Refresh(node.now)
		require.ErrorContains(t, err, "NIC mlx5_1 requires device node "+devicePath)
		require.NoError(t, os.WriteFile(filepath.Join(node.hostRoot, devicePath), nil, 0o600))
	}
	assert.Len(t, node.refreshMachine().NICs, 1)
	assert.Contains(t, node.readSpecFile("nic"), "uverbs1")
	assert.NotContains(t, node.readSpecFile("nic"), "uverbs0")
}

func TestRefreshWithLinksDisabled(t *testing.T) {
	node := setUpTest(t, "dgx-h100")
	node.monitor.DisableLinks = true
	assert.Zero(t, node.refreshMachine().GetNVLinkPeers(0))
}

func TestRefreshRegeneratesStaleSpec(t *testing.T) {
	node := setUpTest(t, "t4-4")
	firstMachine := node.refreshMachineAfter(0)
	require.NoError(t, os.Remove(filepath.Join(node.hostRoot, driverFilePath)))
	assert.Same(t, firstMachine, node.refreshMachine())
	node.refreshMachine()
	assert.Equal(t, 2, node.generatedSpecCount)
}

func TestRunPersistsOnlyHardwareXids(t *testing.T) {
	const (
		applicationXid = 31
		hardwareXid    = 79
	)
	node := setUpTest(t, "t4-4")
	node.refreshMachine()
	changedMachines := make(chan *topology.Machine, 1)
	stopMonitor := node.startMonitor(func(machine *topology.Machine) { changedMachines <- machine })
	node.sendXid(0, applicationXid)
	node.sendXid(2, hardwareXid)
	select {
	case machine := <-changedMachines:
		assert.Equal(t, topology.NewGPUSet(0, 1, 3), machine.HealthyGPUs())
	case <-time.After(eventTimeout):
		t.Errorf("Xid %d was not reported within %s", hardwareXid, eventTimeout)
	}
	stopMonitor()

	node.recreateMonitor()
	assert.Equal(t, topology.NewGPUSet(0, 1, 3), node.refreshMachine().HealthyGPUs())
	assert.Equal(t, "Xid 79", node.refreshMachine().GPUs[2].Fault)
}

func TestRunWithBlockedDriverDoesNotBlockAllocation(t *testing.T) {
	node := setUpTest(t, "t4-4")
	allocationNode := allocationtest.New(t, "t4-4", allocation.Config{})
	node.refreshMachine()
	driverBlocked := make(chan struct{})
	driverUnblocked := make(chan struct{})
	blockDriver := sync.OnceFunc(func() {
		close(driverBlocked)
		<-driverUnblocked
	})
	node.GPUs[0].GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) {
		blockDriver()
		return nvml.Memory{}, nvml.ERROR_TIMEOUT
	}
	stopMonitor := node.startMonitor(allocationNode.SetMachine)
	defer stopMonitor()
	defer close(driverUnblocked)

	node.sendXid(3, 79)
	<-driverBlocked
	assert.Len(t, allocationNode.RunPod(podinfotest.NewGPUPod("a", 1)).Result.GPUs, 1)
}

func TestRunReportsDriverTimeoutAndRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := setUpTest(t, "t4-4")
		var lastStatus atomic.Pointer[error]
		node.monitor.OnDriverStatus = func(err error) { lastStatus.Store(&err) }
		driverUnblocked := make(chan struct{})
		node.NVML.DeviceGetCountFunc = func() (int, nvml.Return) {
			<-driverUnblocked
			return 4, nvml.SUCCESS
		}
		node.monitor.Source = sourceWithoutXids{node.monitor.Source}
		stopMonitor := node.startMonitor(func(*topology.Machine) {})
		defer stopMonitor()

		time.Sleep(2 * driverTimeout)
		assert.ErrorContains(t, *lastStatus.Load(), "has not responded")

		close(driverUnblocked)
		synctest.Wait()
		assert.NoError(t, *lastStatus.Load())
	})
}

func TestRunPollIntervalWithSlowDriver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := setUpTest(t, "t4-4")
		startTime := time.Now()
		var pollOffsets []time.Duration
		node.NVML.DeviceGetCountFunc = func() (int, nvml.Return) {
			pollOffsets = append(pollOffsets, time.Since(startTime))
			time.Sleep(pollInterval / 4)
			return 4, nvml.SUCCESS
		}
		node.monitor.Source = sourceWithoutXids{node.monitor.Source}
		stopMonitor := node.startMonitor(func(*topology.Machine) {})

		time.Sleep(3*pollInterval + pollInterval/2)
		stopMonitor()
		assert.Equal(t, []time.Duration{pollInterval, 2 * pollInterval, 3 * pollInterval}, pollOffsets)
	})
}
