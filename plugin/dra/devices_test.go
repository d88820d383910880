package dra

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

type machineTestCase struct {
	name    string
	machine *topology.Machine
}

func getGPUIndex(device resourceapi.Device) int { return int(*device.Attributes["index"].IntValue) }

func buildDevicesSortedByIndex(machine *topology.Machine) []resourceapi.Device {
	devices := BuildDevices(gpualloc.New(machine))
	slices.SortFunc(devices, func(left, right resourceapi.Device) int {
		return cmp.Compare(getGPUIndex(left), getGPUIndex(right))
	})
	return devices
}

func TestBuildDevicesAttributes(t *testing.T) {
	machine := presets.NewMachine("dgx1-v100")
	device := buildDevicesSortedByIndex(machine)[6]
	assert.Equal(t, strings.ToLower(machine.GPUs[6].UUID), device.Name)
	assert.Equal(t, "32Gi", new(device.Capacity["memory"].Value).String())
	expected := deviceAttributes{
		"uuid":                            {StringValue: &machine.GPUs[6].UUID},
		"index":                           {IntValue: new(int64(6))},
		"productName":                     {StringValue: new("Tesla V100-SXM2-32GB")},
		"architecture":                    {StringValue: new("Volta")},
		"cudaComputeCapability":           {VersionValue: new("7.0.0")},
		"resource.kubernetes.io/pcieRoot": {StringValue: new("pci0000:40")},
		"resource.kubernetes.io/pciBusID": {StringValue: new("0000:68:00.0")},
		"resource.kubernetes.io/numaNode": {IntValue: new(int64(1))},
		"nvlink":                          {BoolValue: new(true)},
		"nvlinkWidth":                     {IntValue: new(int64(2))},
		"nvlinkGroup":                     {IntValue: new(int64(1))},
		"rdma":                            {BoolValue: new(true)},
		"nearestNIC":                      {StringValue: new("mlx5_3")},
		"nicDistance":                     {StringValue: new("PIX")},
	}
	assert.Equal(t, expected, deviceAttributes(device.Attributes))
}

func TestBuildDevicesWithFabricClique(t *testing.T) {
	machine := presets.NewMachine("gb200")
	device := buildDevicesSortedByIndex(machine)[0]
	assert.Equal(t, &machine.GPUs[0].Clique, device.Attributes["fabricClique"].StringValue)
}

func TestBuildDevicesOmitsUnknownAttributes(t *testing.T) {
	machine := topology.New("minimal", []topology.GPU{{UUID: "GPU-1", NUMANodeID: topology.UnknownNUMA}}, nil)
	expected := deviceAttributes{
		"uuid":        {StringValue: new("GPU-1")},
		"index":       {IntValue: new(int64(0))},
		"nvlink":      {BoolValue: new(false)},
		"nvlinkWidth": {IntValue: new(int64(0))},
		"rdma":        {BoolValue: new(false)},
	}
	assert.Equal(t, expected, deviceAttributes(buildDevicesSortedByIndex(machine)[0].Attributes))
}

func TestBuildDevicesKeepsNVLinkGroupsWithUnhealthyGPU(t *testing.T) {
	testCases := []struct {
		presetName     string
		expectedGroups []int64
	}{
		{"bridge-pairs", []int64{0, 1, 1, 2, 2, 3, 3}},
		{"dgx1-v100", []int64{0, 0, 0, 1, 1, 1, 1}},
		{"dgx-h100", []int64{0, 0, 0, 0, 0, 0, 0}},
	}
	for _, testCase := range testCases {
		t.Run(testCase.presetName, func(t *testing.T) {
			machine := presets.NewMachine(testCase.presetName)
			machine.GPUs[0].Fault = "Xid 79"
			var actualGroups []int64
			for _, device := range buildDevicesSortedByIndex(machine) {
				assert.NotZero(t, getGPUIndex(device))
				actualGroups = append(actualGroups, *device.Attributes["nvlinkGroup"].IntValue)
			}
			assert.Equal(t, testCase.expectedGroups, actualGroups)
		})
	}
}

func TestBuildDevicesOrderHasOptimalAlignedRanges(t *testing.T) {
	// On this machine, consecutive GPU indexes form the worst pairs.
	crossedBridges := presets.NewMachine("t4-4")
	crossedBridges.SetPath(0, 2, topology.Path{PCIe: topology.SYS, NVLinkCount: 4})
	crossedBridges.SetPath(1, 3, topology.Path{PCIe: topology.SYS, NVLinkCount: 4})
	testCases := []machineTestCase{{"crossed bridges", crossedBridges}}
	for _, presetName := range presets.ListNames() {
		testCases = append(testCases, machineTestCase{presetName, presets.NewMachine(presetName)})
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			allocator := gpualloc.New(testCase.machine)
			var gpuIndexes []int
			for _, device := range BuildDevices(allocator) {
				gpuIndexes = append(gpuIndexes, getGPUIndex(device))
			}
			require.ElementsMatch(t, testCase.machine.AllGPUs().List(), gpuIndexes)
			for chunkSize := 2; chunkSize < len(gpuIndexes); chunkSize *= 2 {
				for chunk := range slices.Chunk(gpuIndexes, chunkSize) {
					assert.True(t, allocator.IsOptimal(topology.NewGPUSet(chunk...)), "GPUs %v", chunk)
				}
			}
		})
	}
}

func TestBuildDevicesSatisfiesAPILimits(t *testing.T) {
	var longNameGPUs []topology.GPU
	for i := range topology.MaxGPUCount {
		longNameGPUs = append(longNameGPUs, topology.GPU{
			UUID:  fmt.Sprintf("GPU_%s/%d", strings.Repeat("x", 70), i),
			Model: "x" + strings.Repeat("é", 40),
		})
	}
	testCases := []machineTestCase{
		{"dgx2", presets.NewMachine("dgx2")},
		{"gb200", presets.NewMachine("gb200")},
		{"long names", topology.New("long names", longNameGPUs, nil)},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			devices := BuildDevices(gpualloc.New(testCase.machine))
			assert.LessOrEqual(t, len(devices), resourceapi.ResourceSliceMaxDevices)
			deviceNames := sets.New[string]()
			for _, device := range devices {
				deviceNames.Insert(device.Name)
				assertDeviceWithinLimits(t, device)
			}
			assert.Len(t, deviceNames, len(testCase.machine.GPUs), "each GPU has a unique device name")
		})
	}
}

func assertDeviceWithinLimits(t *testing.T, device resourceapi.Device) {
	t.Helper()
	assert.Empty(t, validation.IsDNS1123Label(device.Name))
	entryCount := len(device.Attributes) + len(device.Capacity)
	assert.LessOrEqual(t, entryCount, resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice)
	for name, attribute := range device.Attributes {
		nameWithoutDomain := name[strings.Index(string(name), "/")+1:]
		assert.LessOrEqual(t, len(nameWithoutDomain), resourceapi.DeviceMaxIDLength)
		if value := attribute.StringValue; value != nil {
			assert.LessOrEqual(t, len(*value), resourceapi.DeviceAttributeMaxValueLength)
			assert.True(t, utf8.ValidString(*value))
		}
	}
}
