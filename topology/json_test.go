package topology_test

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// readGoldenFile returns the golden file of version 1 of the saved machine format.
// The file must never change, because it represents the files that users have saved.
func readGoldenFile(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/machine-v1.json")
	require.NoError(t, err)
	return string(data)
}

func decodeMachine(t *testing.T, text string) *topology.Machine {
	t.Helper()
	var machine *topology.Machine
	require.NoError(t, json.Unmarshal([]byte(text), &machine))
	return machine
}

func encodeMachine(t *testing.T, machine *topology.Machine) string {
	t.Helper()
	data, err := json.Marshal(machine)
	require.NoError(t, err)
	return string(data)
}

func TestJSONRoundTripWithGoldenFile(t *testing.T) {
	machine := decodeMachine(t, readGoldenFile(t))
	assert.Equal(t, topology.Path{PCIe: topology.PHB, NVLinkCount: 4}, machine.Paths[1][0])
	assert.Equal(t, topology.Path{PCIe: topology.PIX, NoP2P: true}, machine.Paths[2][0])
	assert.Equal(t, "/dev/nvidia2", machine.GPUs[0].DeviceNode())
	assert.Equal(t, []int{0, 8}, machine.ListNUMANodeIDs(machine.AllGPUs()))
	assert.Equal(t, topology.NewGPUSet(0, 1), machine.HealthyGPUs())
	assert.JSONEq(t, readGoldenFile(t), encodeMachine(t, machine))
}

func TestJSONRoundTripWithPresets(t *testing.T) {
	for _, name := range presets.ListNames() {
		t.Run(name, func(t *testing.T) {
			expected := presets.NewMachine(name)
			actual := decodeMachine(t, encodeMachine(t, expected))
			assert.Equal(t, expected.GPUs, actual.GPUs)
			assert.Equal(t, expected.Paths, actual.Paths)
			assert.Equal(t, expected.CPUTopology, actual.CPUTopology)
			assert.Equal(t, encodeMachine(t, expected), encodeMachine(t, actual))
		})
	}
}

func TestUnmarshalJSONWithOnlyRequiredFields(t *testing.T) {
	machine := decodeMachine(t, `{"gpus":[{"numaNode":1,"cpus":"4-5, 8"},{},{"numaNode":-1}], "note":"ignored",
		"links":[["x","nv2","sys"],["NV2","X","SYS"],["SOC","SYS","X"]]}`)
	assert.True(t, machine.Simulated)
	assert.Equal(t, "4-5,8", machine.GetNUMANode(1).CPUs.String())
	assert.False(t, machine.IsSameNUMANode(1, 2))
	assert.Equal(t, topology.NewGPUSet(1), machine.GetNVLinkPeers(0))
	assert.Equal(t, "/dev/nvidia2", machine.GPUs[2].DeviceNode())
}

func TestUnmarshalJSONWithInvalidMachine(t *testing.T) {
	// Each case replaces the first occurrence of original in the golden file.
	testCases := []struct{ name, original, replacement, expectedError string }{
		{
			name:          "newer version",
			original:      `"version": 1,`,
			replacement:   `"version": 2, "gpus": "another shape",`,
			expectedError: "version 2 is newer",
		},
		{
			name:          "too many GPUs",
			original:      `"gpus": [`,
			replacement:   `"gpus": [` + strings.Repeat("{},", 62),
			expectedError: "65 GPUs",
		},
		{
			name:          "missing gpus key",
			original:      `"gpus"`,
			replacement:   `"devices"`,
			expectedError: "0 GPUs",
		},
		{
			name:          "index out of order",
			original:      `"index": 1`,
			replacement:   `"index": 2`,
			expectedError: "gpus[1] has index 2",
		},
		{
			name:          "duplicate UUID",
			original:      `00000b"`,
			replacement:   `00000a"`,
			expectedError: "duplicate GPU UUID",
		},
		{
			name:          "duplicate minor number",
			original:      `"minor": 0`,
			replacement:   `"minor": 2`,
			expectedError: "duplicate GPU device node /dev/nvidia2",
		},
		{
			name:          "negative memory",
			original:      `49140`,
			replacement:   `-1`,
			expectedError: "-1 MiB",
		},
		{
			name:          "asymmetric links",
			original:      `["NV4", "X", "SYS"]`,
			replacement:   `["NV2", "X", "SYS"]`,
			expectedError: "links[1][0] is NV2, but links[0][1] is NV4",
		},
		{
			name:          "short row",
			original:      `["NV4", "X", "SYS"]`,
			replacement:   `["NV4", "X"]`,
			expectedError: "links[1] has 2 cells",
		},
		{
			name:          "null link",
			original:      `["NV4", "X", "SYS"]`,
			replacement:   `["NV4", "X", null]`,
			expectedError: "links[1][2] cannot be X",
		},
		{
			name:          "invalid link class",
			original:      `["NV4", "X", "SYS"]`,
			replacement:   `["NV0", "X", "SYS"]`,
			expectedError: `invalid link class "NV0"`,
		},
		{
			name:          "NVLink to a NIC",
			original:      `["PXB"]`,
			replacement:   `["NV1"]`,
			expectedError: "nicLinks[0][0] cannot be NV1",
		},
		{
			name:          "noPeerToPeer index out of range",
			original:      `[[0, 2]]`,
			replacement:   `[[0, 3]]`,
			expectedError: "noPeerToPeer pair [0, 3] is out of range",
		},
		{
			name:          "noPeerToPeer pair with one index",
			original:      `[[0, 2]]`,
			replacement:   `[[0]]`,
			expectedError: "with itself",
		},
		{
			name:          "path traversal in verbs",
			original:      `"uverbs1"`,
			replacement:   `"../mem"`,
			expectedError: "invalid verbs file",
		},
		{
			name:          "invalid NIC name",
			original:      `"mlx5_0"`,
			replacement:   `"a,b"`,
			expectedError: "nics[0] has the invalid name",
		},
		{
			name:          "duplicate NIC name",
			original:      `"uverbs1"}`,
			replacement:   `"uverbs1"}, {"name": "mlx5_0"}`,
			expectedError: "duplicate NIC name",
		},
		{
			name:          "overlapping cores",
			original:      `"3,7"`,
			replacement:   `"3,6"`,
			expectedError: "CPU 6 is in both cores[2] and cores[3]",
		},
		{
			name:          "empty core",
			original:      `"3,7"`,
			replacement:   `""`,
			expectedError: "cores[3] lists no CPU",
		},
		{
			name:          "overlapping caches",
			original:      `"caches": [`,
			replacement:   `"caches": ["7",`,
			expectedError: "CPU 7 is in both caches[0] and caches[2]",
		},
		{
			name:          "duplicate NUMA node ID",
			original:      `"id": 8`,
			replacement:   `"id": 0`,
			expectedError: "duplicate NUMA node ID 0",
		},
		{
			name:          "negative NUMA node ID",
			original:      `"id": 8`,
			replacement:   `"id": -1`,
			expectedError: "numaNodes[1].id must not be negative",
		},
		{
			name:          "negative NUMA node memory",
			original:      `2048`,
			replacement:   `-1`,
			expectedError: "numaNodes[1].memoryMiB must not be negative",
		},
		{
			name:          "too few distances",
			original:      `[40, 10]`,
			replacement:   `[40]`,
			expectedError: "numaNodes[1] has 1 distances for 2 NUMA nodes",
		},
		{
			name:          "negative distance",
			original:      `[40, 10]`,
			replacement:   `[-40, 10]`,
			expectedError: "negative distance -40",
		},
		{
			name:          "CPU range too large",
			original:      `"3,7"`,
			replacement:   `"0-4000000000"`,
			expectedError: "exceeds the limit",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			text := strings.Replace(readGoldenFile(t), testCase.original, testCase.replacement, 1)
			assert.ErrorContains(t, json.Unmarshal([]byte(text), new(topology.Machine)), testCase.expectedError)
		})
	}
}

// Release 0.1.0 saves such a machine from a matrix whose CPU affinities overlap.
func TestUnmarshalJSONAcceptsOverlappingNUMANodes(t *testing.T) {
	text := `{"gpus":[{"numaNode":0,"cpus":"0-7"},{"numaNode":1,"cpus":"4-11"}],"links":[["X","SYS"],["SYS","X"]]}`
	var machine, reloaded topology.Machine
	require.NoError(t, json.Unmarshal([]byte(text), &machine))
	saved, err := json.Marshal(&machine)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(saved, &reloaded))
	assert.Equal(t, "4-11", reloaded.GetNUMANode(1).CPUs.String())
}

func TestUnmarshalJSONLimitsMemoryOfCPULists(t *testing.T) {
	const maxAllocatedBytes = 128 << 20
	// formatArray returns a JSON array of elementCount elements, in which INDEX is replaced with the index.
	formatArray := func(element string, elementCount int) string {
		var elements []string
		for i := range elementCount {
			elements = append(elements, strings.ReplaceAll(element, "INDEX", fmt.Sprint(i)))
		}
		return "[" + strings.Join(elements, ",") + "]"
	}
	const node = `{"id":INDEX,"cpus":"0-8191"}`
	testCases := []struct{ name, fields, expectedError string }{
		{"cores", `"cores":` + formatArray(`"0-8191"`, 1000), "CPU 0 is in both cores[0] and cores[1]"},
		{"caches", `"caches":` + formatArray(`"0-8191"`, 1000), "CPU 0 is in both caches[0] and caches[1]"},
		{"identical NUMA nodes", `"numaNodes":` + formatArray(node, 1000), "CPU IDs in total"},
		{"too many NUMA nodes", `"numaNodes":` + formatArray(node, 1025), "1025 NUMA nodes"},
		{"duplicate gpus key", `"gpus":` + formatArray(`{"cpus":"0-8191"}`, 1000) + `,"cores":[""]`, "lists no CPU"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			text := `{` + testCase.fields + `,"gpus":[{}],"links":[["X"]]}`
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := json.Unmarshal([]byte(text), new(topology.Machine))
			runtime.ReadMemStats(&after)
			assert.ErrorContains(t, err, testCase.expectedError)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(maxAllocatedBytes))
		})
	}
}
