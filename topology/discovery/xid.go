package discovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	eventWaitTimeout = time.Second
	// eventRetryDelay prevents a busy loop while a lost GPU makes EventSet.Wait fail immediately.
	eventRetryDelay = time.Second
)

// isApplicationXid reports whether xid is caused by an application and leaves the GPU usable. That includes
// Xid 63 (memory row remapped) and Xid 94 (contained memory error), which do not affect other processes.
func isApplicationXid(xid uint64) bool {
	return slices.Contains([]uint64{13, 31, 43, 45, 63, 68, 94, 109}, xid)
}

// WatchXids calls onXid for each Xid error that indicates a hardware fault, until ctx is canceled.
func (d *Driver) WatchXids(ctx context.Context, onXid func(uuid string, xid uint64)) error {
	eventSet, ret := d.library.EventSetCreate()
	if ret != nvml.SUCCESS {
		return fmt.Errorf("failed to create the NVML event set for Xid errors: %w", ret)
	}
	defer eventSet.Free() //nolint:errcheck // the caller cannot act on a failure to free the event set
	// UUIDs are cached at registration, because GetUUID can fail after a GPU reports an Xid.
	uuidByHandle := map[nvml.Device]string{}
	for ctx.Err() == nil {
		d.registerXidEvents(eventSet, uuidByHandle)
		event, ret := eventSet.Wait(uint32(eventWaitTimeout.Milliseconds()))
		switch {
		case ret == nvml.SUCCESS && uuidByHandle[event.Device] != "" && !isApplicationXid(event.EventData):
			onXid(uuidByHandle[event.Device], event.EventData)
		case ret != nvml.SUCCESS && ret != nvml.ERROR_TIMEOUT:
			select {
			case <-ctx.Done():
			case <-time.After(eventRetryDelay):
			}
		}
	}
	return nil
}

// registerXidEvents adds each GPU that is not in uuidByHandle, such as
// one that has recovered since the last call, to eventSet and to uuidByHandle.
func (d *Driver) registerXidEvents(eventSet nvml.EventSet, uuidByHandle map[nvml.Device]string) {
	gpuCount, _ := d.library.DeviceGetCount()
	for i := range gpuCount {
		handle, ret := d.library.DeviceGetHandleByIndex(i)
		if ret != nvml.SUCCESS || uuidByHandle[handle] != "" {
			continue
		}
		supportedTypes, ret := handle.GetSupportedEventTypes()
		if ret != nvml.SUCCESS {
			continue
		}
		if ret := handle.RegisterEvents(supportedTypes&nvml.EventTypeXidCriticalError, eventSet); ret != nvml.SUCCESS {
			continue
		}
		uuidByHandle[handle], _ = handle.GetUUID()
	}
}

// IsRecovered reports whether the GPU with uuid is accessible and its NVML recovery action is "none", so that
// it needs no reset or reboot. It is always false if the driver lacks the FI_DEV_GET_GPU_RECOVERY_ACTION field.
func (d *Driver) IsRecovered(uuid string) bool {
	handle, ret := d.library.DeviceGetHandleByUUID(uuid)
	if ret != nvml.SUCCESS {
		return false
	}
	action, ok := readFieldValue(handle, nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0)
	return ok && nvml.DeviceGpuRecoveryAction(action) == nvml.GPU_RECOVERY_ACTION_NONE
}
