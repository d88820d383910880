package discovery

import (
	"cmp"
	"fmt"
	"strings"
	"uuid"

	"github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// readGPU populates gpu from NVML and returns its handle. On an error, gpu
// keeps the fields that were already read, so that a failed GPU can still be identified.
func (d *Driver) readGPU(gpuIndex int, gpu *topology.GPU) (nvml.Device, error) {
	handle, ret := d.library.DeviceGetHandleByIndex(gpuIndex)
	if ret != nvml.SUCCESS {
		return nil, ret
	}
	if err := readRequiredAttributes(handle, gpu); err != nil {
		return nil, err
	}
	d.readOptionalAttributes(handle, gpu)
	d.readFabricInfo(handle, gpu)
	return handle, nil
}

// readRequiredAttributes sets the fields of gpu without which it cannot be allocated.
func readRequiredAttributes(handle nvml.Device, gpu *topology.GPU) error {
	var ret nvml.Return
	gpu.UUID, ret = handle.GetUUID()
	if ret != nvml.SUCCESS {
		return ret
	}
	minor, ret := handle.GetMinorNumber()
	if ret != nvml.SUCCESS {
		return ret
	}
	gpu.Minor = minor
	gpu.Model, ret = handle.GetName()
	if ret != nvml.SUCCESS {
		return ret
	}
	pciInfo, ret := handle.GetPciInfo()
	if ret != nvml.SUCCESS {
		return ret
	}
	gpu.BusID = formatBusID(pciInfo)
	// A GPU that shares system memory returns ERROR_NOT_SUPPORTED.
	memory, ret := handle.GetMemoryInfo()
	if ret != nvml.SUCCESS && ret != nvml.ERROR_NOT_SUPPORTED {
		return ret
	}
	gpu.MemoryMiB = int(memory.Total >> 20)
	return nil
}

// readOptionalAttributes sets the fields of gpu that not every GPU or driver reports. It ignores NVML errors.
func (d *Driver) readOptionalAttributes(handle nvml.Device, gpu *topology.GPU) {
	gpu.ComputeMajor, gpu.ComputeMinor, _ = handle.GetCudaComputeCapability()
	if nvlibDevice, err := device.New(d.library).NewDevice(handle); err == nil {
		// The name is empty for an architecture that is newer than go-nvlib.
		gpu.Architecture, _ = nvlibDevice.GetArchitectureAsString()
	}
	if migMode, _, ret := handle.GetMigMode(); ret == nvml.SUCCESS && migMode == nvml.DEVICE_MIG_ENABLE {
		gpu.Fault = "in MIG mode"
	}
	if d.hasSymbol("nvmlDeviceGetNumaNodeId") {
		// NVML returns the node ID as an unsigned 32-bit integer, in which -1 means no node.
		nodeID, ret := handle.GetNumaNodeId()
		gpu.MemoryIsNUMA = ret == nvml.SUCCESS && int32(nodeID) >= 0
	}
}

// readFabricInfo sets gpu.Clique from the NVSwitch fabric state. It marks the GPU unhealthy while fabric
// registration is in progress, because CUDA initialization fails until then and kubelet can start pods
// earlier after a boot. A GPU whose registration failed remains healthy: it works without its NVLinks.
func (d *Driver) readFabricInfo(handle nvml.Device, gpu *topology.GPU) {
	if !d.hasSymbol("nvmlDeviceGetGpuFabricInfo") {
		return
	}
	info, ret := handle.GetGpuFabricInfo()
	if ret != nvml.SUCCESS {
		return
	}
	switch info.State {
	case nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		gpu.Fault = cmp.Or(gpu.Fault,
			"NVSwitch fabric registration is in progress: check that NVIDIA's fabric manager is running")
	case nvml.GPU_FABRIC_STATE_COMPLETED:
		clusterUUID := uuid.UUID(info.ClusterUuid)
		if nvml.Return(info.Status) == nvml.SUCCESS && clusterUUID != uuid.Nil() {
			gpu.Clique = fmt.Sprintf("%s.%d", clusterUUID, info.CliqueId)
		}
	}
}

// formatBusID converts NVML's NUL-terminated PCI address, such as 00000000:3B:00.0, to the sysfs format, 0000:3b:00.0.
func formatBusID(pciInfo nvml.PciInfo) string {
	var address []byte
	for _, char := range pciInfo.BusId {
		if char == 0 {
			break
		}
		address = append(address, byte(char))
	}
	domain, busDeviceFunction, _ := strings.Cut(strings.ToLower(string(address)), ":")
	return fmt.Sprintf("%04s:%s", strings.TrimLeft(domain, "0"), busDeviceFunction)
}
