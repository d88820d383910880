package discovery

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// CheckMemoryLimitSupport returns an error if the driver or the host cannot enforce per-cgroup GPU memory limits.
func (d *Driver) CheckMemoryLimitSupport() error {
	if !d.hasSymbol("nvmlDeviceSetMemoryLimits_v1") {
		return errors.New("the NVIDIA driver does not support per-cgroup memory limits " +
			"(nvmlDeviceSetMemoryLimits_v1, CUDA 13.4 or later): upgrade the driver, or use sharing: trusted")
	}
	if _, err := fs.Stat(d.sysFS, "fs/cgroup/cgroup.controllers"); err != nil {
		return errors.New("GPU memory limits require cgroup v2: boot the node with cgroup v2, or use sharing: trusted")
	}
	return nil
}

// LimitMemory sets a hard limit of memoryMiB on each GPU in uuids, for the processes of the cgroup at cgroupDirectory.
func (d *Driver) LimitMemory(cgroupDirectory string, uuids []string, memoryMiB uint64) error {
	if err := d.CheckMemoryLimitSupport(); err != nil {
		return err
	}
	// A nonzero soft limit would remain on the parent cgroups after the container is removed.
	const softLimitBytes = 0
	for _, uuid := range uuids {
		handle, ret := d.library.DeviceGetHandleByUUID(uuid)
		if ret == nvml.SUCCESS {
			ret = handle.SetMemoryLimits_v1(cgroupDirectory, softLimitBytes, memoryMiB<<20)
		}
		if ret != nvml.SUCCESS {
			return fmt.Errorf("failed to set a memory limit of %d MiB on %s: %w", memoryMiB, uuid, ret)
		}
	}
	return nil
}
