package inventory

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// recoveryPeriod is how long the driver must continuously report a GPU as recovered before its Xid is cleared.
const recoveryPeriod = time.Minute

// FaultTracker persists hardware Xid errors, because the driver reports each one only once.
// It is safe for concurrent use.
type FaultTracker struct {
	store faultStore

	mu sync.Mutex
	// xids maps the UUID of each faulty GPU to its Xid code.
	xids map[string]uint64
	// healthySince maps the UUID of a faulty GPU to the start of its recoveryPeriod.
	healthySince map[string]time.Time
}

// faultStore persists the Xid of each faulty GPU, keyed by UUID.
type faultStore interface {
	Load() (map[string]uint64, error)
	Save(xids map[string]uint64) error
}

// LoadFaults returns a tracker with the faults in store. The tracker is usable even if the error is not nil.
func LoadFaults(store faultStore) (*FaultTracker, error) {
	tracker := &FaultTracker{store: store, xids: map[string]uint64{}, healthySince: map[string]time.Time{}}
	xids, err := store.Load()
	maps.Copy(tracker.xids, xids)
	return tracker, err
}

// RecordXid marks the GPU with the given UUID as faulty, and resets its recoveryPeriod.
func (f *FaultTracker) RecordXid(uuid string, xid uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.xids[uuid] = xid
	delete(f.healthySince, uuid)
	f.saveFaultsLocked()
}

// applyFaults sets Fault on each GPU of machine that has a recorded Xid.
// It clears the Xid instead if isRecovered has been true for the whole recoveryPeriod.
func (f *FaultTracker) applyFaults(machine *topology.Machine, isRecovered func(uuid string) bool, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, gpu := range machine.GPUs {
		xid, isFaulty := f.xids[gpu.UUID]
		if !isFaulty {
			continue
		}
		healthySince, isRecovering := f.healthySince[gpu.UUID]
		switch {
		case !isRecovered(gpu.UUID):
			delete(f.healthySince, gpu.UUID)
		case !isRecovering:
			f.healthySince[gpu.UUID] = now
		case now.Sub(healthySince) >= recoveryPeriod:
			delete(f.xids, gpu.UUID)
			f.saveFaultsLocked()
			continue
		}
		machine.GPUs[i].Fault = fmt.Sprintf("Xid %d", xid)
	}
}

func (f *FaultTracker) saveFaultsLocked() {
	if err := f.store.Save(f.xids); err != nil {
		logrus.WithError(err).Error("saving GPU faults failed; they will be lost if the agent restarts")
	}
}
