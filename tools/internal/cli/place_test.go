package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// runPlace runs the place command with space-separated flags, and decodes its JSON output.
func runPlace(t *testing.T, machineSource, flags string) placement {
	t.Helper()
	args := append([]string{"place", "-o", "json", "--machine", machineSource}, strings.Fields(flags)...)
	var result placement
	require.NoError(t, json.Unmarshal([]byte(mustRunProgram(t, "", args...)), &result))
	return result
}

func TestPlaceTextOutput(t *testing.T) {
	const matrix = `
		     GPU0 GPU1 GPU2 GPU3 ib0  ib1  CPU Affinity NUMA Affinity
		GPU0 X    NV2  PHB  SYS  PIX  SYS  0-3          0
		GPU1 NV2  X    NV1  SYS  PIX  SYS  0-3          0
		GPU2 PHB  NV1  X    SYS  PHB  SYS  0-3          0
		GPU3 SYS  SYS  SYS  X    SYS  SYS  N/A          N/A
		ib0  PIX  PIX  PHB  SYS  X    SYS
		ib1  SYS  SYS  SYS  SYS  SYS  X`
	const expected = `nvidia-smi (a description, not detected hardware)
4 × GPU, 2 × RDMA NIC

NUMA node 0, CPUs 0-3
└─ host bridge (PHB)
   ├─ PCIe switch (PIX)
   │  ├─ GPU0 ◀ chosen NV2 → 1
   │  ├─ GPU1 ◀ chosen NV2 → 0  NV1 → 2
   │  └─ ib0  ◀ chosen NIC
   └─ GPU2             NV1 → 1

NUMA node unknown
└─ GPU3       · busy

Far from every GPU (SYS)
└─ ib1                 NIC

NV<n> → list: n NVLinks to each of those GPUs. Other pairs use PCIe.

GPUs  0,1
NICs  ib0
CPUs  0-1 (local to the GPUs, exclusive)
Why   bottleneck link NV2, NUMA 0, farthest NIC at PIX;
      the second-best set, 1,2, has bottleneck link NV1
`
	actual := mustRunProgram(t, matrix, strings.Fields("place --machine - --gpus 2 --busy 3 --nic near --cpus 2")...)
	assert.Equal(t, expected, actual)
}

func TestPlaceJSONOutput(t *testing.T) {
	const expectedReason = "bottleneck link NV2, NUMA 0; " +
		"the second-best set, 4,7, has equal connectivity but would fragment the free GPUs more"
	uuids := presets.NewMachine("dgx1-v100").ListUUIDs(topology.NewGPUSet(1, 2))
	expected := fmt.Sprintf(`{
		"gpus": [1, 2],
		"uuids": [%q, %q],
		"nics": [],
		"cpus": "0-1,40-41",
		"numaNodes": [0],
		"link": "NV2",
		"reason": %q,
		"cpuReason": "local to the GPUs, exclusive",
		"exact": true,
		"simulated": true
	}`, uuids[0], uuids[1], expectedReason)
	actual := mustRunProgram(t, "",
		"place", "--machine", "dgx1-v100", "--gpus", "2", "--busy", "0, 3", "--cpus", "4", "-o", "json")
	assert.JSONEq(t, expected, actual)
}

func TestPlaceCPUsMatchAllocationManager(t *testing.T) {
	testCases := []struct {
		name           string
		flags          string
		pod            podinfotest.Pod
		expectedCPUs   string
		expectedReason string
	}{
		{
			name:           "shared CPUs",
			flags:          "--gpus 1",
			pod:            podinfotest.NewGPUPod("pod", 1).WithTopologyMode("link"),
			expectedCPUs:   "0-11,24-35",
			expectedReason: "local to the GPUs, shared with other containers",
		},
		{
			name:           "exclusive local CPUs",
			flags:          "--gpus 1 --cpus 2",
			pod:            allocationtest.NewPinnedPod("pod", 1, 2).WithTopologyMode("link"),
			expectedCPUs:   "0,24",
			expectedReason: "local to the GPUs, exclusive",
		},
		{
			name:           "more CPUs than one NUMA node has",
			flags:          "--gpus 1 --cpus 26",
			pod:            allocationtest.NewPinnedPod("pod", 1, 26).WithTopologyMode("link"),
			expectedCPUs:   "0-12,24-36",
			expectedReason: "exclusive; only 24 are local to the GPUs",
		},
		{
			name:           "all CPUs",
			flags:          "--gpus 1 --cpus 48",
			pod:            allocationtest.NewPinnedPod("pod", 1, 48).WithTopologyMode("link"),
			expectedCPUs:   "0-47",
			expectedReason: "shared, because one CPU must remain in the shared pool",
		},
		{
			name:           "mode none",
			flags:          "--gpus 1 --cpus 2 --mode NONE",
			pod:            allocationtest.NewPinnedPod("pod", 1, 2).WithTopologyMode("none"),
			expectedCPUs:   "",
			expectedReason: "mode none disables CPU pinning",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			actual := runPlace(t, "t4-4", testCase.flags)
			assert.Equal(t, testCase.expectedCPUs, actual.CPUs.String())
			assert.Equal(t, testCase.expectedReason, actual.CPUReason)

			node := allocationtest.New(t, "t4-4", allocation.Config{})
			container := node.RunPod(testCase.pod)
			assert.Equal(t, node.GetPodGPUs(testCase.pod).List(), actual.GPUs)
			assert.Equal(t, container.CPUs, actual.CPUs.String())
		})
	}
}

func TestPlaceWithUnknownCPULocality(t *testing.T) {
	actual := runPlace(t, singleGPUMatrix, "--gpus 1 --cpus 2")
	assert.True(t, actual.CPUs.IsEmpty())
	assert.Contains(t, actual.CPUReason, "unknown")

	// allocation.Manager identifies GPUs by UUID, which nvidia-smi output lacks, so this comparison uses a preset.
	machine := presets.NewMachine("t4-4")
	for i := range machine.GPUs {
		machine.GPUs[i].NUMANodeID = topology.UnknownNUMA
		machine.GPUs[i].CPUs = topology.CPUs{}
	}
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.SetMachine(machine)
	container := node.RunPod(allocationtest.NewPinnedPod("pod", 1, 2).WithTopologyMode("link"))
	assert.Equal(t, container.CPUs, runPlace(t, encodeMachine(t, machine), "--gpus 1 --cpus 2").CPUs.String())
}

func TestPlaceSelectionFlags(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	machine.GPUs[0].Fault = "Xid 79"
	machine.GPUs[5].Model = "NVIDIA A10"
	machine.GPUs[6].MemoryMiB = 80 << 10
	testCases := []struct {
		name             string
		flags            string
		expectedGPUIndex int
	}{
		{name: "first healthy GPU by default", expectedGPUIndex: 1},
		{name: "spread policy", flags: "--policy Spread", expectedGPUIndex: 4},
		{name: "allocated GPUs", flags: "--busy 1 --busy 2", expectedGPUIndex: 3},
		{name: "included types", flags: "--include-gpu-type a100,a10", expectedGPUIndex: 5},
		{name: "excluded type", flags: "--exclude-gpu-type L40S", expectedGPUIndex: 5},
		{name: "excluded types", flags: "--exclude-gpu-type T4;L40S", expectedGPUIndex: 5},
		{name: "minimum memory in GiB", flags: "--min-memory 80GiB", expectedGPUIndex: 6},
		{name: "minimum memory in MiB", flags: "--min-memory 46069", expectedGPUIndex: 6},
		{name: "included UUID", flags: "--include-gpu-uuid " + machine.GPUs[7].UUID, expectedGPUIndex: 7},
		{name: "excluded UUID", flags: "--exclude-gpu-uuid " + machine.GPUs[1].UUID, expectedGPUIndex: 2},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			actual := runPlace(t, encodeMachine(t, machine), "--gpus 1 "+testCase.flags)
			assert.Equal(t, []int{testCase.expectedGPUIndex}, actual.GPUs)
		})
	}
}

// assertPlaceFails runs the place command with space-separated flags and with singleGPUMatrix on standard input.
func assertPlaceFails(t *testing.T, flags string, expectedExitCode int, expectedError string) {
	t.Helper()
	result := runProgram(Options{}, singleGPUMatrix, strings.Fields("place --machine t4-4 "+flags)...)
	assert.Empty(t, result.stdout)
	assert.Equal(t, expectedExitCode, result.exitCode)
	assert.Contains(t, result.stderr, expectedError)
}

func TestPlaceExitCodeForNoFit(t *testing.T) {
	testCases := []struct{ name, flags, expectedError string }{
		{name: "too many GPUs", flags: "--gpus 5", expectedError: "the machine has only 4"},
		{name: "too few free GPUs", flags: "--gpus 2 --busy 0-2", expectedError: "1 free of 4"},
		{name: "no NVLink", flags: "--gpus 2 --mode link-strict", expectedError: "none of the free GPUs"},
		{name: "too little memory", flags: "--gpus 1 --min-memory 16g", expectedError: "at least 16384 MiB"},
		{name: "too many CPUs", flags: "--gpus 1 --cpus 49", expectedError: "requested 49 CPUs"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			assertPlaceFails(t, testCase.flags, 1, testCase.expectedError)
		})
	}
}

func TestPlaceExitCodeForInvalidInput(t *testing.T) {
	testCases := []struct{ name, flags, expectedError string }{
		{name: "no GPU count", flags: "", expectedError: "--gpus 2"},
		{name: "zero GPUs", flags: "--gpus 0", expectedError: "--gpus: "},
		{name: "fractional CPUs", flags: "--gpus 1 --cpus 1.5", expectedError: "--cpus: "},
		{name: "GPU index out of range", flags: "--gpus 1 --busy 4", expectedError: "--busy: "},
		{name: "unknown mode", flags: "--gpus 1 --mode fast", expectedError: "use one of none, link, numa"},
		{name: "invalid memory size", flags: "--gpus 1 --min-memory lots", expectedError: "--min-memory: "},
		{name: "two models", flags: "--gpus 1 --exclude-gpu-type T4-or-L4", expectedError: "is not one GPU model"},
		{name: "indexes as UUIDs", flags: "--gpus 1 --exclude-gpu-uuid 0,1", expectedError: "is not a full GPU UUID"},
		{name: "unknown machine", flags: "--gpus 1 --machine no-such-machine", expectedError: "neither a file nor"},
		{
			name:          "type filter without GPU models",
			flags:         "--gpus 1 --machine - --exclude-gpu-type A10",
			expectedError: "the machine description has no GPU model",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			assertPlaceFails(t, testCase.flags, 2, testCase.expectedError)
		})
	}
}
