package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
)

// SimulatedSource is the Source that combines the GPUs and NICs of a machine description with the host's CPUs.
type SimulatedSource struct {
	description    string
	nodeName       string
	stateDirectory string
	cpuTopology    topology.CPUTopology
}

// NewSimulatedSource returns a Source that simulates description, which is any input of loader.Load.
// Synthetic GPU UUIDs are derived from nodeName, so they differ between nodes.
func NewSimulatedSource(description, nodeName, stateDirectory string) (Source, error) {
	cpuTopology, err := sysfs.ReadCPUTopology(os.DirFS("/sys"))
	if err != nil {
		return nil, err
	}
	return SimulatedSource{
		description:    description,
		nodeName:       nodeName,
		stateDirectory: stateDirectory,
		cpuTopology:    cpuTopology,
	}, nil
}

// ReadMachine loads the description in each call, so editing a description file simulates a fault.
func (s SimulatedSource) ReadMachine() (*topology.Machine, error) {
	machine, err := loader.Load(s.description, strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	return machine.Simulate(s.cpuTopology, s.nodeName), nil
}

// GenerateSpec returns a spec with placeholder devices. It also writes machine.json in the state directory,
// which the probe command reads inside the container.
func (s SimulatedSource) GenerateSpec(machine *topology.Machine) (*specs.Spec, error) {
	data, err := json.Marshal(machine)
	if err != nil {
		return nil, fmt.Errorf("encoding the simulated machine: %w", err)
	}
	machinePath := filepath.Join(s.stateDirectory, "machine.json")
	if err := renameio.WriteFile(machinePath, data, 0o644); err != nil {
		return nil, err
	}
	return cdi.BuildSimulatedSpec(machine, machinePath), nil
}

// IsSpecStale returns false, because a simulated spec refers only to the file that GenerateSpec writes.
func (SimulatedSource) IsSpecStale(*specs.Spec) bool { return false }

// WatchXids returns immediately, because simulated GPUs produce no Xid events.
func (SimulatedSource) WatchXids(context.Context, func(string, uint64)) error { return nil }

// IsRecovered returns true, because only the description determines the health of a simulated GPU.
func (SimulatedSource) IsRecovered(string) bool { return true }

// CheckMemoryLimitSupport returns nil. Without a driver the OCI hook fails, which prevents the container from starting.
func (SimulatedSource) CheckMemoryLimitSupport() error { return nil }

// CheckNICDeviceNodes returns nil, because simulated NICs use placeholder device nodes.
func (SimulatedSource) CheckNICDeviceNodes([]topology.NIC) error { return nil }

// Close does nothing.
func (SimulatedSource) Close() {}
