package inventory

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/cdi/nvidia"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

// Source provides the node's hardware state, from the NVIDIA driver or from a simulation.
type Source interface {
	// ReadMachine returns a new Machine with the current GPUs, links and NICs.
	ReadMachine() (*topology.Machine, error)
	// GenerateSpec returns the CDI spec for the GPUs of machine.
	GenerateSpec(machine *topology.Machine) (*specs.Spec, error)
	// IsSpecStale reports whether spec refers to a host file that does not exist.
	IsSpecStale(spec *specs.Spec) bool
	// WatchXids calls onXid for each hardware Xid error until ctx ends.
	WatchXids(ctx context.Context, onXid func(uuid string, xid uint64)) error
	// IsRecovered reports whether the GPU with the given UUID requires no recovery action.
	IsRecovered(uuid string) bool
	// CheckMemoryLimitSupport returns an error if the node cannot enforce GPU memory limits.
	CheckMemoryLimitSupport() error
	// CheckNICDeviceNodes returns an error if a device node that nics require is missing on the host.
	CheckNICDeviceNodes(nics []topology.NIC) error
	Close()
}

// NVIDIASource is the Source that reads the hardware through NVML and sysfs.
type NVIDIASource struct {
	*discovery.Driver
	driverPaths nvidia.DriverPaths
}

// OpenNVIDIASource loads NVML from the driver installation at driverPaths.
func OpenNVIDIASource(driverPaths nvidia.DriverPaths) (Source, error) {
	driver, err := discovery.OpenInstalled(driverPaths.ResolveDriverRoot())
	if err != nil {
		return nil, err
	}
	return NVIDIASource{Driver: driver, driverPaths: driverPaths}, nil
}

// GenerateSpec returns the CDI spec from NVIDIA's generator.
func (s NVIDIASource) GenerateSpec(machine *topology.Machine) (*specs.Spec, error) {
	return s.driverPaths.GenerateSpec(s.Library(), machine)
}

// IsSpecStale reports whether spec refers to a host file that does not exist, for example after a driver upgrade.
func (s NVIDIASource) IsSpecStale(spec *specs.Spec) bool { return s.driverPaths.IsSpecStale(spec) }

// CheckNICDeviceNodes returns an error for the first required device node that is missing on the host.
// Without this check, the runtime would detect the missing node only during container creation.
func (s NVIDIASource) CheckNICDeviceNodes(nics []topology.NIC) error {
	for _, nic := range nics {
		for _, devicePath := range []string{nic.DeviceNode(), "/dev/infiniband/rdma_cm"} {
			if _, err := os.Stat(filepath.Join(s.driverPaths.HostRoot, devicePath)); err != nil {
				return fmt.Errorf("NIC %s requires device node %s, which is missing on the host: "+
					"load the ib_uverbs and rdma_ucm kernel modules, or remove the NIC from --nics (chart value nics)",
					nic.Name, devicePath)
			}
		}
	}
	return nil
}
