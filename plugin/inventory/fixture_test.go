package inventory

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery/discoverytest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// driverFilePath is the host file that the specs of mockSource mount.
const driverFilePath = "/driver-file"

// mockSource is an NVIDIASource on a mock NVML. It overrides GenerateSpec, which requires an installed driver.
type mockSource struct {
	NVIDIASource
	generatedSpecCount *int
}

func (s mockSource) GenerateSpec(machine *topology.Machine) (*specs.Spec, error) {
	*s.generatedSpecCount++
	if err := os.WriteFile(filepath.Join(s.driverPaths.HostRoot, driverFilePath), nil, 0o600); err != nil {
		return nil, err
	}
	spec := cdi.BuildSimulatedSpec(machine, driverFilePath)
	spec.Devices = slices.DeleteFunc(spec.Devices, func(device specs.Device) bool {
		return machine.FindGPUsByUUID([]string{device.Name})&machine.HealthyGPUs() == 0
	})
	return spec, nil
}

// sourceWithoutXids disables WatchXids, so that only pollInterval triggers a Refresh.
type sourceWithoutXids struct{ Source }

func (sourceWithoutXids) WatchXids(context.Context, func(string, uint64)) error { return nil }

// healthChange records one call of Monitor.OnHealthChange.
type healthChange struct {
	isHealthy bool
	message   string
}

// fixture is a Monitor on mock hardware, with a fake clock for Refresh.
type fixture struct {
	*discoverytest.Node
	t                  *testing.T
	hostRoot           string
	monitor            *Monitor
	now                time.Time
	healthChanges      []healthChange
	generatedSpecCount int
}

func setUpTest(t *testing.T, presetName string) *fixture {
	node := &fixture{Node: discoverytest.New(presets.NewMachine(presetName)), t: t, hostRoot: t.TempDir()}
	node.recreateMonitor()
	return node
}

func (f *fixture) getFaultFilePath() string { return filepath.Join(f.hostRoot, "faults.json") }

// recreateMonitor simulates an agent restart: only the files under hostRoot are preserved.
func (f *fixture) recreateMonitor() {
	f.t.Helper()
	driver, err := discovery.Open(f.NVML, f.SysFS)
	require.NoError(f.t, err)
	faults, err := LoadFaults(checkpoint.FaultFile(f.getFaultFilePath()))
	require.NoError(f.t, err)
	f.monitor = &Monitor{
		Source: mockSource{
			NVIDIASource:       NVIDIASource{Driver: driver, driverPaths: nvidia.DriverPaths{HostRoot: f.hostRoot}},
			generatedSpecCount: &f.generatedSpecCount,
		},
		CDIDirectory: filepath.Join(f.hostRoot, "cdi"),
		Faults:       faults,
		OnHealthChange: func(isHealthy bool, message string) {
			f.healthChanges = append(f.healthChanges, healthChange{isHealthy, message})
		},
		OnDriverStatus: func(error) {},
		OnSpecStatus:   func(error) {},
	}
}

// refreshMachineAfter advances the fake clock by delay and calls Refresh.
func (f *fixture) refreshMachineAfter(delay time.Duration) *topology.Machine {
	f.t.Helper()
	f.now = f.now.Add(delay)
	machine, err := f.monitor.Refresh(f.now)
	require.NoError(f.t, err)
	return machine
}

func (f *fixture) refreshMachine() *topology.Machine {
	f.t.Helper()
	return f.refreshMachineAfter(pollInterval)
}

// readSpecFile returns the CDI spec of deviceClass ("gpu" or "nic"), or "" if the file does not exist.
func (f *fixture) readSpecFile(deviceClass string) string {
	data, _ := os.ReadFile(filepath.Join(f.monitor.CDIDirectory, cdi.Vendor+"-"+deviceClass+".json"))
	return string(data)
}

// startMonitor calls Monitor.Run in a goroutine. stopMonitor cancels it and waits for it to return.
func (f *fixture) startMonitor(onChange func(*topology.Machine)) (stopMonitor func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	runResult := make(chan error)
	go func() { runResult <- f.monitor.Run(ctx, onChange) }()
	return func() {
		cancel()
		assert.NoError(f.t, <-runResult)
	}
}

func (f *fixture) sendXid(gpuIndex int, xid uint64) {
	f.Xids <- nvml.EventData{Device: f.GPUs[gpuIndex], EventData: xid}
}
