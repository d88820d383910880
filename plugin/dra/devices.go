package dra

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// formatDeviceName returns the DRA device name of a GPU. It is derived from uuid,
// because the GPU's index can change while a ResourceClaim is allocated.
func formatDeviceName(uuid string) string {
	if name := strings.ToLower(uuid); len(validation.IsDNS1123Label(name)) == 0 {
		return name
	}
	return fmt.Sprintf("gpu-%.16x", sha256.Sum256([]byte(uuid)))
}

// BuildDevices returns a ResourceSlice device for each healthy GPU of the allocator's machine.
func BuildDevices(allocator *gpualloc.Allocator) []resourceapi.Device {
	machine := allocator.Machine()
	nvlinkGroups := machine.FindNVLinkGroups()
	nicIndexes := machine.PairNICs(machine.AllGPUs())
	var devices []resourceapi.Device
	for _, gpuIndex := range orderForFirstFit(allocator, machine.HealthyGPUs()) {
		gpu := machine.GPUs[gpuIndex]
		attributes := buildHardwareAttributes(gpu)
		attributes.setInt("index", gpuIndex)
		attributes.setBool("nvlink", machine.GetNVLinkPeers(gpuIndex) != 0)
		attributes.setInt("nvlinkWidth", getMaxNVLinkCount(machine.Paths[gpuIndex]))
		attributes.setInt("nvlinkGroup", slices.IndexFunc(nvlinkGroups, func(group topology.GPUSet) bool {
			return group.Has(gpuIndex)
		}))
		attributes.setBool("rdma", machine.FindGPUsNearNIC().Has(gpuIndex))
		if nicIndexes != nil {
			attributes.setString("nearestNIC", machine.NICs[nicIndexes[gpuIndex]].Name)
			attributes.setString("nicDistance", machine.GetNearestNICLink(gpuIndex).String())
		}
		devices = append(devices, resourceapi.Device{
			Name:       formatDeviceName(gpu.UUID),
			Attributes: attributes,
			Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
				"memory": {Value: *resource.NewQuantity(int64(gpu.MemoryMiB)<<20, resource.BinarySI)},
			},
		})
	}
	return devices
}

// buildHardwareAttributes returns the attributes that do not depend on the machine's other devices.
func buildHardwareAttributes(gpu topology.GPU) deviceAttributes {
	attributes := deviceAttributes{}
	attributes.setString("uuid", gpu.UUID)
	attributes.setString("productName", gpu.Model)
	attributes.setString("architecture", gpu.Architecture)
	if gpu.ComputeMajor > 0 {
		version := fmt.Sprintf("%d.%d.0", gpu.ComputeMajor, gpu.ComputeMinor)
		attributes["cudaComputeCapability"] = resourceapi.DeviceAttribute{VersionValue: &version}
	}
	attributes.setString(deviceattribute.StandardDeviceAttributePCIeRoot, gpu.PCIeRoot)
	attributes.setString(deviceattribute.StandardDeviceAttributePCIBusID, gpu.BusID)
	attributes.setInt(deviceattribute.StandardDeviceAttributeNUMANode, gpu.NUMANodeID)
	attributes.setString("fabricClique", gpu.Clique)
	return attributes
}

func getMaxNVLinkCount(paths []topology.Path) int {
	widestPath := slices.MaxFunc(paths, func(left, right topology.Path) int {
		return cmp.Compare(left.NVLinkCount, right.NVLinkCount)
	})
	return widestPath.NVLinkCount
}

// orderForFirstFit returns the indexes of gpus with the best-connected half first, recursively. kube-scheduler
// allocates the first free devices of a ResourceSlice, so each aligned range of 2, 4 or 8 must be well connected.
func orderForFirstFit(allocator *gpualloc.Allocator, gpus topology.GPUSet) []int {
	if gpus.Len() < 2 {
		return gpus.List()
	}
	// The largest power of two that is less than gpus.Len().
	firstHalfCount := 1 << (bits.Len(uint(gpus.Len()-1)) - 1)
	firstHalf := allocator.SelectGPUs(gpualloc.Request{GPUCount: firstHalfCount}, gpualloc.NewCandidates(gpus))
	return append(orderForFirstFit(allocator, firstHalf), orderForFirstFit(allocator, gpus&^firstHalf)...)
}

// deviceAttributes is the attribute map of a device. Its setters omit unknown values (empty strings and negative
// integers), so that a matchAttribute constraint never treats two unknown values as equal.
type deviceAttributes map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// setString truncates value to the API's length limit, at a UTF-8 character boundary.
func (a deviceAttributes) setString(name resourceapi.QualifiedName, value string) {
	if value == "" {
		return
	}
	truncated := value[:min(len(value), resourceapi.DeviceAttributeMaxValueLength)]
	a[name] = resourceapi.DeviceAttribute{StringValue: new(strings.ToValidUTF8(truncated, ""))}
}

func (a deviceAttributes) setInt(name resourceapi.QualifiedName, value int) {
	if value >= 0 {
		a[name] = resourceapi.DeviceAttribute{IntValue: new(int64(value))}
	}
}

func (a deviceAttributes) setBool(name resourceapi.QualifiedName, value bool) {
	a[name] = resourceapi.DeviceAttribute{BoolValue: &value}
}
