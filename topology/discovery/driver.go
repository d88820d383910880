// Package discovery reads the topology and GPU health of the local machine from NVML and sysfs.
package discovery

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/lookup"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
)

const libraryName = "libnvidia-ml.so.1"

// Driver is an initialized NVML session.
type Driver struct {
	library     nvml.Interface
	sysFS       fs.FS
	cpuTopology topology.CPUTopology
}

// FindLibraryFile returns the path of the NVML library under driverRoot, or "" if there is none.
// Symbolic links are resolved, so the file name ends with the driver version.
func FindLibraryFile(driverRoot string) string {
	locator := lookup.NewLibraryLocator(lookup.WithRoot(driverRoot), lookup.WithLogger(NewErrorLogger()))
	paths, err := locator.Locate(libraryName)
	if err != nil || len(paths) == 0 {
		return ""
	}
	return paths[0]
}

// LoadLibrary returns the uninitialized NVML interface for the library under driverRoot.
func LoadLibrary(driverRoot string) (nvml.Interface, error) {
	libraryPath := FindLibraryFile(driverRoot)
	if libraryPath == "" {
		return nil, fmt.Errorf("no NVIDIA driver: %s is not under %s; "+
			"install the driver, or set the driver root to its installation directory", libraryName, driverRoot)
	}
	return nvml.New(nvml.WithLibraryPath(libraryPath)), nil
}

// Open reads the CPU topology from sysFS, which is rooted at /sys, and initializes library.
func Open(library nvml.Interface, sysFS fs.FS) (*Driver, error) {
	cpuTopology, err := sysfs.ReadCPUTopology(sysFS)
	if err != nil {
		return nil, err
	}
	if ret := library.Init(); ret != nvml.SUCCESS {
		return nil, fmt.Errorf("failed to initialize NVML (%w): check that nvidia-smi works on this machine", ret)
	}
	return &Driver{library: library, sysFS: sysFS, cpuTopology: cpuTopology}, nil
}

// OpenInstalled loads the NVML library that is installed under driverRoot and
// opens a session that reads the host's /sys.
func OpenInstalled(driverRoot string) (*Driver, error) {
	library, err := LoadLibrary(driverRoot)
	if err != nil {
		return nil, err
	}
	return Open(library, os.DirFS("/sys"))
}

// Library returns the NVML library of the session.
func (d *Driver) Library() nvml.Interface { return d.library }

// Close shuts down the NVML session.
func (d *Driver) Close() { _ = d.library.Shutdown() }

// hasSymbol reports whether the NVML library exports symbol. Calling a
// function that an older driver does not export terminates the process.
func (d *Driver) hasSymbol(symbol string) bool {
	return d.library.Extensions().LookupSymbol(symbol) == nil
}

// readFieldValue returns a 32-bit NVML field of a GPU, and whether the query succeeded.
// scopeID is the link index for a per-link field, and 0 otherwise.
func readFieldValue(handle nvml.Device, fieldID uint32, scopeID int) (uint32, bool) {
	values := []nvml.FieldValue{{FieldId: fieldID, ScopeId: uint32(scopeID)}}
	ret := handle.GetFieldValues(values)
	ok := ret == nvml.SUCCESS && nvml.Return(values[0].NvmlReturn) == nvml.SUCCESS
	return binary.NativeEndian.Uint32(values[0].Value[:]), ok
}
