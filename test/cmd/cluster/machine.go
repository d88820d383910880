package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

// machine is the GPU hardware of the node: simulated, or the host's.
type machine struct {
	// simulatedSource is a value of --machine. It is empty for the host's GPUs.
	simulatedSource string
	// driverRoot is the directory under which the host's NVIDIA driver is installed.
	driverRoot string
}

// selectMachine interprets $MACHINE. For "host", it returns an error unless a healthy GPU is present.
func selectMachine(source string) (machine, error) {
	if !strings.EqualFold(strings.TrimSpace(source), "host") {
		return machine{simulatedSource: source}, nil
	}
	driverRoot, err := findDriverRoot()
	if err == nil {
		err = checkHealthyGPU(driverRoot)
	}
	if err != nil {
		return machine{}, fmt.Errorf("MACHINE=host found no usable GPU: %w\nMACHINE=dgx1-v100 simulates GPUs", err)
	}
	return machine{driverRoot: driverRoot}, nil
}

// findDriverRoot returns $DRIVER_ROOT, or else the first usual location that contains NVML.
func findDriverRoot() (string, error) {
	candidates := []string{"/", "/usr/local/nvidia", "/home/kubernetes/bin/nvidia"}
	if driverRoot := os.Getenv("DRIVER_ROOT"); driverRoot != "" {
		candidates = []string{driverRoot}
	}
	for _, candidate := range candidates {
		if discovery.FindLibraryFile(candidate) != "" {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("libnvidia-ml.so.1 is not under %s: install the NVIDIA driver, or set DRIVER_ROOT",
		strings.Join(candidates, " or "))
}

func checkHealthyGPU(driverRoot string) error {
	driver, err := discovery.OpenInstalled(driverRoot)
	if err != nil {
		return err
	}
	defer driver.Close()
	hardware, err := driver.ReadMachine()
	if err != nil {
		return err
	}
	if hardware.HealthyGPUs() == 0 {
		return errors.New("every GPU is unhealthy; GPU 0: " + hardware.GPUs[0].Fault)
	}
	return nil
}

func (m machine) isHost() bool { return m.simulatedSource == "" }

func (m machine) String() string {
	if m.isHost() {
		return "this host's real GPUs (driver root " + m.driverRoot + ")"
	}
	return "simulated GPUs (" + m.simulatedSource + ") on this host's CPUs"
}

// listChartValues returns the arguments of `helm --set` that select the machine.
func (m machine) listChartValues() []string {
	if !m.isHost() {
		return []string{"machine=" + cluster.MachineFile}
	}
	escaper := strings.NewReplacer(`\`, `\\`, ",", `\,`)
	return []string{
		"driverRoot=" + escaper.Replace(m.driverRoot),
		"hookPath=" + escaper.Replace(cluster.GetArtifactPath("bin", "nvidia-cdi-hook")),
	}
}
