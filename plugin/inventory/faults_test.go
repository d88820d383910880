package inventory

import (
	"os"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
)

func TestRefreshClearsXidAfterUninterruptedRecoveryPeriod(t *testing.T) {
	node := setUpTest(t, "t4-4")
	node.monitor.Faults.RecordXid(node.refreshMachine().GPUs[2].UUID, 79)
	node.refreshMachine()

	node.GPUs[2].RecoveryAction = nvml.GPU_RECOVERY_ACTION_GPU_RESET
	assert.False(t, node.refreshMachineAfter(time.Hour).HealthyGPUs().Has(2))

	node.GPUs[2].RecoveryAction = nvml.GPU_RECOVERY_ACTION_NONE
	assert.False(t, node.refreshMachine().HealthyGPUs().Has(2))
	assert.False(t, node.refreshMachineAfter(recoveryPeriod-time.Second).HealthyGPUs().Has(2))
	assert.True(t, node.refreshMachineAfter(time.Second).HealthyGPUs().Has(2))

	node.recreateMonitor()
	assert.True(t, node.refreshMachine().HealthyGPUs().Has(2))
}

func TestLoadFaultsWithVersion1File(t *testing.T) {
	node := setUpTest(t, "t4-4")
	faults, err := LoadFaults(checkpoint.FaultFile("../checkpoint/testdata/faults-v1.json"))
	require.NoError(t, err)
	node.monitor.Faults = faults
	assert.Equal(t, "Xid 79", node.refreshMachine().GPUs[1].Fault)
}

func TestLoadFaultsWithCorruptFile(t *testing.T) {
	node := setUpTest(t, "t4-4")
	require.NoError(t, os.WriteFile(node.getFaultFilePath(), []byte(`{"xids":`), 0o600))
	faults, err := LoadFaults(checkpoint.FaultFile(node.getFaultFilePath()))
	require.Error(t, err)

	faults.RecordXid(node.refreshMachine().GPUs[0].UUID, 48)
	node.recreateMonitor()
	assert.Equal(t, "Xid 48", node.refreshMachine().GPUs[0].Fault, "RecordXid replaces the corrupt file")
}
