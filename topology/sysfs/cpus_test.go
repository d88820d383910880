package sysfs_test

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

func TestReadCPUTopologyWithOfflineCPUAndNoNUMASupport(t *testing.T) {
	cpuTopology, err := sysfs.ReadCPUTopology(fstest.MapFS{
		"devices/system/cpu/online":                             sysfstest.NewFile("0-2"),
		"devices/system/cpu/cpu0/topology/thread_siblings_list": sysfstest.NewFile("0,2"),
		"devices/system/cpu/cpu1/topology/thread_siblings_list": sysfstest.NewFile("1,3"),
		"devices/system/cpu/cpu2/topology/thread_siblings_list": sysfstest.NewFile("0,2"),
	})
	require.NoError(t, err)
	assert.Equal(t, "[0,2 1]", fmt.Sprint(cpuTopology.Cores))
	require.Len(t, cpuTopology.NUMANodes, 1)
	assert.Equal(t, "0-2", cpuTopology.NUMANodes[0].CPUs.String())
}
