package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/inventory"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

const driverPollInterval = 5 * time.Second

// waitForDriver polls until the machine can be read, and reports each failure in conditionDriverReady.
// On a new node, the NVIDIA driver is often installed after the agent starts.
func (a *agent) waitForDriver(ctx context.Context) (*inventory.Monitor, *topology.Machine, error) {
	if err := os.MkdirAll(stateDirectory, 0o755); err != nil {
		return nil, nil, fmt.Errorf("creating the state directory: %w", err)
	}
	monitor := a.newMonitor()
	var machine *topology.Machine
	var loadedLibraryPath string
	err := wait.PollUntilContextCancel(ctx, driverPollInterval, true, func(context.Context) (bool, error) {
		// An NVML library stays loaded even if its initialization fails, and its symbols take precedence
		// over those of a library that is loaded later. Only a process restart loads a replacement.
		libraryPath := discovery.FindLibraryFile(a.ResolveDriverRoot())
		if loadedLibraryPath == "" {
			loadedLibraryPath = libraryPath
		}
		if libraryPath != "" && libraryPath != loadedLibraryPath {
			return false, fmt.Errorf("the NVIDIA driver has been replaced (NVML library %s is now %s): "+
				"restarting to load the new library", loadedLibraryPath, libraryPath)
		}
		var driverErr error
		machine, driverErr = a.initializeMonitor(monitor)
		a.conditions.setResult(conditionDriverReady, driverErr)
		return driverErr == nil, nil
	})
	if err != nil {
		return nil, nil, err
	}
	a.setSpecStatus(nil)
	logrus.WithFields(logrus.Fields{
		"machine":   machine.Name,
		"gpus":      len(machine.GPUs),
		"nics":      len(machine.NICs),
		"simulated": machine.Simulated,
	}).Info("discovered GPUs")
	return monitor, machine, nil
}

// newMonitor returns a monitor that has the persisted GPU faults and no Source.
func (a *agent) newMonitor() *inventory.Monitor {
	faults, err := inventory.LoadFaults(checkpoint.FaultFile(filepath.Join(stateDirectory, "faults.json")))
	if err != nil {
		logrus.WithError(err).Warn("loading the GPU fault file failed; ignoring it")
	}
	return &inventory.Monitor{
		NICPatterns:    a.NICPatterns,
		DisableLinks:   !a.UseTopology,
		CDIDirectory:   preflight.CDIDirectory,
		Faults:         faults,
		OnHealthChange: a.recordHealthEvent,
		OnDriverStatus: func(err error) { a.conditions.setResult(conditionDriverReady, err) },
		OnSpecStatus:   a.setSpecStatus,
	}
}

// initializeMonitor opens monitor.Source and returns the result of the first Refresh.
// If Refresh fails, it closes the source.
func (a *agent) initializeMonitor(monitor *inventory.Monitor) (*topology.Machine, error) {
	source, err := a.openSource()
	if err != nil {
		return nil, err
	}
	monitor.Source = source
	machine, err := monitor.Refresh(time.Now())
	if err != nil {
		source.Close()
		return nil, err
	}
	return machine, nil
}
