// Package inventory polls the node's GPUs, links and NICs, tracks their health, and keeps their CDI specs up to date.
package inventory

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	pollInterval = 2 * time.Second
	// driverTimeout is how long a Refresh can run before the driver is reported as unresponsive.
	// It includes CDI spec generation, which takes seconds.
	driverTimeout = time.Minute
)

// Monitor polls a Source outside the NRI handlers, so that a blocked driver call does not delay container creation.
type Monitor struct {
	Source Source
	// NICPatterns selects the NICs that can be injected into containers.
	// If it is empty, every NIC affects GPU selection and none is injected.
	NICPatterns []string
	// DisableLinks removes the GPU-to-GPU paths from the machine.
	DisableLinks bool
	// CDIDirectory is the output directory for the CDI specs.
	CDIDirectory string
	Faults       *FaultTracker
	// OnHealthChange is called for each change of a GPU's health, a link's type or the GPU count.
	// isHealthy is true for a recovery and false for a degradation.
	OnHealthChange func(isHealthy bool, message string)
	// OnDriverStatus is called by Run with an error when a Refresh exceeds driverTimeout,
	// and with nil after each successful Refresh.
	OnDriverStatus func(err error)
	// OnSpecStatus is called by Run after each successful Refresh: with nil if the CDI specs
	// are intact or were restored, and otherwise with the write error. The next poll retries.
	OnSpecStatus func(err error)

	lastMachine *topology.Machine
	// lastSpec is the GPU spec that is checked for staleness. It is nil until the first spec is written.
	lastSpec *specs.Spec
	// specDeviceKeys identifies the GPUs and NICs in the written CDI specs.
	specDeviceKeys sets.Set[string]
	specFiles      []specFile
}

// Refresh reads the machine, and returns it after the CDI specs contain all of its healthy devices.
// If the machine is unchanged, it returns the same pointer as the previous call.
func (m *Monitor) Refresh(now time.Time) (*topology.Machine, error) {
	machine, err := m.Source.ReadMachine()
	if err != nil {
		return nil, err
	}
	if len(m.NICPatterns) > 0 {
		machine = machine.WithNICs(m.NICPatterns)
	}
	if m.DisableLinks {
		machine = machine.WithoutLinks()
	}
	restoreLostGPUIdentity(machine, m.lastMachine)
	m.Faults.applyFaults(machine, m.Source.IsRecovered, now)
	if err := m.updateSpecs(machine); err != nil {
		return nil, err
	}
	if isSameMachine(machine, m.lastMachine) {
		return m.lastMachine, nil
	}
	m.reportHealthChanges(m.lastMachine, machine)
	m.lastMachine = machine
	return machine, nil
}

// Run calls Refresh every pollInterval and after each Xid, and passes each changed machine to onChange.
// It returns nil when ctx ends, or the first error from Refresh. The failure of a single GPU is not an error.
func (m *Monitor) Run(ctx context.Context, onChange func(*topology.Machine)) error {
	queue := workqueue.NewTypedDelayingQueue[struct{}]()
	defer queue.ShutDown()
	context.AfterFunc(ctx, queue.ShutDown)
	go m.watchXids(ctx, func() { queue.Add(struct{}{}) })
	queue.AddAfter(struct{}{}, pollInterval)
	for {
		key, isShutDown := queue.Get()
		if isShutDown || ctx.Err() != nil {
			return nil
		}
		// The next poll is scheduled first, so that the duration of Refresh does not extend pollInterval.
		queue.AddAfter(key, pollInterval)
		if err := m.pollMachine(onChange); err != nil {
			return err
		}
		queue.Done(key)
	}
}

// watchXids records each hardware Xid in m.Faults and then calls onXid, until ctx ends.
func (m *Monitor) watchXids(ctx context.Context, onXid func()) {
	err := m.Source.WatchXids(ctx, func(uuid string, xid uint64) {
		m.Faults.RecordXid(uuid, xid)
		onXid()
	})
	if err != nil {
		logrus.WithError(err).Warn("watching Xid events failed; polling still detects lost GPUs and links")
	}
}

// pollMachine calls Refresh with a watchdog timer, because a blocked NVML call cannot be cancelled.
func (m *Monitor) pollMachine(onChange func(*topology.Machine)) error {
	previous := m.lastMachine
	watchdog := time.AfterFunc(driverTimeout, func() {
		m.OnDriverStatus(fmt.Errorf("the NVIDIA driver has not responded for %s: check the kernel log", driverTimeout))
	})
	machine, err := m.Refresh(time.Now())
	watchdog.Stop()
	if err != nil {
		return err
	}
	if machine != previous {
		onChange(machine)
	}
	m.OnDriverStatus(nil)
	m.OnSpecStatus(m.restoreSpecFiles())
	return nil
}

// restoreLostGPUIdentity copies the properties and paths of each GPU that NVML can no longer read from previous
// to machine, so that existing allocations and the node's labels still refer to that GPU.
func restoreLostGPUIdentity(machine, previous *topology.Machine) {
	if previous == nil || len(previous.GPUs) != len(machine.GPUs) {
		return
	}
	for i, gpu := range machine.GPUs {
		isReadable := gpu.Fault == "" || gpu.MemoryMiB > 0
		isDifferentGPU := gpu.UUID != "" && gpu.UUID != previous.GPUs[i].UUID
		if isReadable || isDifferentGPU {
			continue
		}
		machine.GPUs[i] = previous.GPUs[i]
		machine.GPUs[i].Fault = gpu.Fault
		for peerIndex := range machine.GPUs {
			machine.SetPath(i, peerIndex, previous.Paths[i][peerIndex])
		}
	}
}

// isSameMachine reports whether two machines have the same JSON encoding.
func isSameMachine(left, right *topology.Machine) bool {
	leftJSON, leftErr := json.Marshal(left)
	rightJSON, rightErr := json.Marshal(right)
	return leftErr == nil && rightErr == nil && bytes.Equal(leftJSON, rightJSON)
}
