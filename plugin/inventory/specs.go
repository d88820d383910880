package inventory

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/sets"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// specFile is the expected content of a file that the runtime needs to inject a device.
type specFile struct {
	path    string
	content []byte
}

// updateSpecs writes the CDI specs only if they are stale or lack a healthy GPU or an injectable NIC of machine.
// Generating a spec takes seconds, and would delay the report of a GPU fault.
func (m *Monitor) updateSpecs(machine *topology.Machine) error {
	var injectableNICs []topology.NIC
	if len(m.NICPatterns) > 0 {
		injectableNICs = machine.NICs
	}
	deviceKeys := sets.New(machine.ListUUIDs(machine.HealthyGPUs())...)
	for _, nic := range injectableNICs {
		deviceKeys.Insert(nic.Name + "=" + nic.Verbs)
	}
	if m.lastSpec != nil && !m.Source.IsSpecStale(m.lastSpec) && m.specDeviceKeys.IsSuperset(deviceKeys) {
		return nil
	}
	if err := m.Source.CheckNICDeviceNodes(injectableNICs); err != nil {
		return err
	}
	spec, err := m.Source.GenerateSpec(machine)
	if err != nil {
		return err
	}
	if err := cdi.WriteSpecs(m.CDIDirectory, spec, injectableNICs, machine.Simulated); err != nil {
		return err
	}
	m.specFiles = readSpecFiles(m.CDIDirectory, spec, machine.Simulated)
	m.lastSpec = spec
	m.specDeviceKeys = deviceKeys
	if m.Source.IsSpecStale(spec) {
		// The new spec refers to a host path that is not visible to this process.
		// An empty spec is never stale, which prevents regenerating the same spec in every poll.
		m.lastSpec = &specs.Spec{}
	}
	return nil
}

// readSpecFiles returns the CDI specs in directory and, if simulated is true, the machine description that
// gpuSpec mounts. It omits a file that does not exist, such as the NIC spec of a node without injectable NICs.
func readSpecFiles(directory string, gpuSpec *specs.Spec, simulated bool) []specFile {
	paths := cdi.ListSpecPaths(directory)
	if simulated {
		for _, mount := range gpuSpec.ContainerEdits.Mounts {
			paths = append(paths, mount.HostPath)
		}
	}
	var files []specFile
	for _, path := range paths {
		if content, err := os.ReadFile(path); err == nil {
			files = append(files, specFile{path: path, content: content})
		}
	}
	return files
}

// restoreSpecFiles rewrites each file that was deleted or changed since updateSpecs wrote it.
func (m *Monitor) restoreSpecFiles() error {
	for _, file := range m.specFiles {
		if content, err := os.ReadFile(file.path); err == nil && bytes.Equal(content, file.content) {
			continue
		}
		directory := filepath.Dir(file.path)
		if err := os.MkdirAll(directory, 0o755); err != nil {
			return err
		}
		// Some versions of the runtime's CDI cache detect only a rename within the spec directory.
		if err := renameio.WriteFile(file.path, file.content, 0o644, renameio.WithTempDir(directory)); err != nil {
			return err
		}
		logrus.WithField("path", file.path).Warn("rewrote a file that was deleted or changed")
	}
	return nil
}
