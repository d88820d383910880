package discovery_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Xid 31 is an application error. Xids 48 and 79 are hardware faults, and GPU 2 is lost before its event is read.
func TestWatchXidsReportsOnlyHardwareXids(t *testing.T) {
	machine, node := newMockNode("t4-4")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	sendXid := func(gpuIndex int, xid uint64) {
		node.Xids <- nvml.EventData{
			Device:    node.GPUs[gpuIndex],
			EventType: nvml.EventTypeXidCriticalError,
			EventData: xid,
		}
	}
	sendXid(0, 31)
	sendXid(0, 48)
	sendXid(2, 79)
	var actual []string
	require.NoError(t, openDriver(t, node).WatchXids(ctx, func(uuid string, xid uint64) {
		node.GPUs[2].IsLost = true
		actual = append(actual, fmt.Sprint(uuid, " ", xid))
		if xid == 79 {
			cancel()
		}
	}))
	assert.Equal(t, []string{machine.GPUs[0].UUID + " 48", machine.GPUs[2].UUID + " 79"}, actual)
}

// WatchXids must retry once per second, and must return as soon as the context is canceled.
func TestWatchXidsWithFailingWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, node := newMockNode("t4-4")
		eventSet := &mock.EventSet{
			FreeFunc: func() nvml.Return { return nvml.SUCCESS },
			WaitFunc: func(uint32) (nvml.EventData, nvml.Return) { return nvml.EventData{}, nvml.ERROR_GPU_IS_LOST },
		}
		node.NVML.EventSetCreateFunc = func() (nvml.EventSet, nvml.Return) { return eventSet, nvml.SUCCESS }
		const watchTimeout = 2500 * time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), watchTimeout)
		defer cancel()
		startTime := time.Now()
		require.NoError(t, openDriver(t, node).WatchXids(ctx, nil))
		assert.Equal(t, watchTimeout, time.Since(startTime))
		assert.Len(t, eventSet.WaitCalls(), 3)
		assert.Len(t, eventSet.FreeCalls(), 1)
	})
}

func TestIsRecoveredRequiresRecoveryActionNone(t *testing.T) {
	machine, node := newMockNode("t4-4")
	driver := openDriver(t, node)
	gpu := node.GPUs[1]
	uuid := machine.GPUs[1].UUID

	gpu.IsLost = true
	assert.False(t, driver.IsRecovered(uuid), "the GPU is lost")

	gpu.IsLost = false
	gpu.RecoveryAction = nvml.GPU_RECOVERY_ACTION_GPU_RESET
	assert.False(t, driver.IsRecovered(uuid), "the GPU is accessible but requires a reset")

	gpu.RecoveryAction = nvml.GPU_RECOVERY_ACTION_NONE
	assert.True(t, driver.IsRecovered(uuid))

	gpu.GetFieldValuesFunc = func([]nvml.FieldValue) nvml.Return { return nvml.ERROR_NOT_SUPPORTED }
	assert.False(t, driver.IsRecovered(uuid), "the driver does not report a recovery action")
}
