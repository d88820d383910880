package discovery_test

import (
	"fmt"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestLimitMemorySetsOnlyHardLimits(t *testing.T) {
	machine, node := newMockNode("t4-4")
	var actual []string
	for i, gpu := range node.GPUs {
		gpu.SetMemoryLimits_v1Func = func(cgroupDirectory string, softLimit, hardLimit uint64) nvml.Return {
			actual = append(actual, fmt.Sprintf("GPU%d %s %d %d", i, cgroupDirectory, softLimit, hardLimit))
			return nvml.SUCCESS
		}
	}
	uuids := machine.ListUUIDs(topology.NewGPUSet(1, 3))
	require.NoError(t, openDriver(t, node).LimitMemory("/sys/fs/cgroup/a", uuids, 1024))
	assert.Equal(t, []string{"GPU1 /sys/fs/cgroup/a 0 1073741824", "GPU3 /sys/fs/cgroup/a 0 1073741824"}, actual)
}

func TestLimitMemoryErrors(t *testing.T) {
	machine, node := newMockNode("t4-4")
	driver := openDriver(t, node)
	uuids := machine.ListUUIDs(topology.NewGPUSet(0))
	require.NoError(t, driver.CheckMemoryLimitSupport())

	node.GPUs[0].SetMemoryLimits_v1Func = func(string, uint64, uint64) nvml.Return { return nvml.ERROR_NO_PERMISSION }
	assert.ErrorIs(t, driver.LimitMemory("/a", uuids, 1), nvml.ERROR_NO_PERMISSION)
	assert.ErrorContains(t, driver.LimitMemory("/a", []string{"GPU-unknown"}, 1), "GPU-unknown")

	delete(node.SysFS, "fs/cgroup/cgroup.controllers")
	assert.ErrorContains(t, driver.CheckMemoryLimitSupport(), "cgroup v2")

	node.MissingSymbols = []string{"nvmlDeviceSetMemoryLimits_v1"}
	node.GPUs[0].SetMemoryLimits_v1Func = nil
	assert.ErrorContains(t, driver.LimitMemory("/a", uuids, 1), "CUDA 13.4")
}
