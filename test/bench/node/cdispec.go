package main

import (
	"fmt"
	"os"
	"path/filepath"

	cdiapi "tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi"
)

// These counts are those of the CDI spec in Docker's manual for a T4 with driver
// 570 and no graphics libraries. The spec of a complete driver installation is larger.
const (
	driverMountCount = 21
	driverHookCount  = 4
)

const libraryDirectory = "/usr/lib/x86_64-linux-gnu/"

func listControlDevices() []string {
	return []string{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"}
}

// overrideCDISpec makes containerd prefer a padded copy of the agent's CDI spec, until restore is called.
// The copy is in a spec directory with a higher priority, because the agent reverts changes to its own files.
func (b *clusterBenchmark) overrideCDISpec() (restore func()) {
	const overrideDirectory = "/var/lib/config/cdi"
	panicOnError(padCDISpec(b.node.ResolvePath("/run/cdi"), b.node.ResolvePath(overrideDirectory)))
	return b.configureRuntime("cdi.toml", fmt.Sprintf("cdi_spec_dirs = [%q, %q]", "/var/run/cdi", overrideDirectory))
}

// padCDISpec copies the CDI spec of the simulated GPUs to outputDirectory, with added mounts, hooks and device nodes
// that give it the size of a real spec.
// The files need not exist, because the measured containers are never started.
func padCDISpec(specDirectory, outputDirectory string) error {
	spec, err := cdiapi.ReadSpec(filepath.Join(specDirectory, cdi.Vendor+"-gpu.json"), 0)
	if err != nil {
		return fmt.Errorf("reading the GPU CDI spec in %s: %w", specDirectory, err)
	}
	edits := &spec.ContainerEdits
	for i := range driverMountCount {
		libraryPath := fmt.Sprintf("%slibnvidia-part%d.so.570.133.20", libraryDirectory, i)
		edits.Mounts = append(edits.Mounts, &specs.Mount{
			HostPath:      libraryPath,
			ContainerPath: libraryPath,
			Options:       []string{"ro", "nosuid", "nodev", "bind"},
		})
	}
	for range driverHookCount {
		edits.Hooks = append(edits.Hooks, &specs.Hook{
			HookName: "createContainer",
			Path:     "/usr/bin/nvidia-cdi-hook",
			Args:     []string{"nvidia-cdi-hook", "update-ldcache", "--folder", libraryDirectory},
		})
	}
	for _, name := range listControlDevices() {
		edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{Path: "/dev/" + name, HostPath: os.DevNull})
	}
	return cdi.WriteSpecs(outputDirectory, spec.Spec, nil, true)
}
