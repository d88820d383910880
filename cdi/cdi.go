// Package cdi writes the Container Device Interface (CDI) specs that inject GPUs and NICs into containers.
//
// Specs are written before any container requests their devices. The runtime detects a new spec file asynchronously,
// with fsnotify, so a spec that is written during container creation might not be loaded in time.
package cdi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	cdiapi "tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	// Vendor is the CDI vendor of all specs. It prevents conflicts with the specs of the NVIDIA Container Toolkit.
	Vendor = "gpu-affinity.nri.io"
	// GPUKind is the CDI kind of the GPU spec.
	GPUKind = Vendor + "/gpu"
	nicKind = Vendor + "/nic"
	envKind = Vendor + "/env"
	// NoGPUsDevice is a CDI device whose only edit sets NVIDIA_VISIBLE_DEVICES=void.
	NoGPUsDevice = envKind + "=void"

	noVisibleDevicesEnv = "NVIDIA_VISIBLE_DEVICES=void"
)

// FormatGPUDevice returns the fully qualified CDI device name of the GPU with the given UUID.
func FormatGPUDevice(uuid string) string { return GPUKind + "=" + uuid }

// FormatNICDevice returns the fully qualified CDI device name of the RDMA NIC with the given name.
func FormatNICDevice(name string) string { return nicKind + "=" + name }

// WriteSpecs replaces the GPU, NIC and environment specs in directory. NICs that are not in nics cannot be injected.
// If simulated is true, the device nodes of the NICs are backed by /dev/null.
func WriteSpecs(directory string, gpuSpec *specs.Spec, nics []topology.NIC, simulated bool) error {
	cache, err := cdiapi.NewCache(cdiapi.WithSpecDirs(directory), cdiapi.WithAutoRefresh(false))
	if err != nil {
		return fmt.Errorf("creating the CDI cache for %s: %w", directory, err)
	}
	for _, spec := range []*specs.Spec{gpuSpec, buildNICSpec(nics, simulated), buildEnvSpec()} {
		fileName := formatSpecFileName(spec.Kind)
		if err := replaceSpecFile(cache, directory, fileName, spec); err != nil {
			return fmt.Errorf("writing CDI spec %s: %w", fileName, err)
		}
	}
	return nil
}

// ListSpecPaths returns the paths of the files that WriteSpecs writes or removes in directory.
func ListSpecPaths(directory string) []string {
	var paths []string
	for _, kind := range []string{GPUKind, nicKind, envKind} {
		paths = append(paths, filepath.Join(directory, formatSpecFileName(kind)))
	}
	return paths
}

func formatSpecFileName(kind string) string { return Vendor + "-" + filepath.Base(kind) + ".json" }

// replaceSpecFile sets spec.Version and writes spec to fileName. If spec has no devices, it removes the file instead,
// because CDI rejects such a spec.
func replaceSpecFile(cache *cdiapi.Cache, directory, fileName string, spec *specs.Spec) error {
	if len(spec.Devices) == 0 {
		err := os.Remove(filepath.Join(directory, fileName))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	version, err := specs.MinimumRequiredVersion(spec)
	if err != nil {
		return err
	}
	spec.Version = version
	return cache.WriteSpec(spec, fileName)
}

func buildNICSpec(nics []topology.NIC, simulated bool) *specs.Spec {
	spec := &specs.Spec{Kind: nicKind, ContainerEdits: buildDeviceNodeEdits("/dev/infiniband/rdma_cm", simulated)}
	for _, nic := range nics {
		spec.Devices = append(spec.Devices, specs.Device{
			Name:           nic.Name,
			ContainerEdits: buildDeviceNodeEdits(nic.DeviceNode(), simulated),
		})
	}
	return spec
}

// buildEnvSpec returns the spec that defines NoGPUsDevice.
func buildEnvSpec() *specs.Spec {
	device := specs.Device{Name: "void", ContainerEdits: specs.ContainerEdits{Env: []string{noVisibleDevicesEnv}}}
	return &specs.Spec{Kind: envKind, Devices: []specs.Device{device}}
}

// buildDeviceNodeEdits returns edits that create a device node at path in the container.
// It is backed by the host's device node at the same path or, if simulated is true, by /dev/null.
func buildDeviceNodeEdits(path string, simulated bool) specs.ContainerEdits {
	node := &specs.DeviceNode{Path: path}
	if simulated {
		node.HostPath = os.DevNull
	}
	return specs.ContainerEdits{DeviceNodes: []*specs.DeviceNode{node}}
}
