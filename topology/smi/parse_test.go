package smi_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/smi"
)

const smiMatrix = "\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n" +
	"GPU0\t X \tNV4\tSYS\tPIX\t0-3,8-11\t0\t\tN/A\n" +
	"GPU1\tNV4\t X \tSYS\tNODE\t0-3,8-11\t0\t\tN/A\n" +
	"GPU2\tSYS\tSYS\t X \tSYS\t4-7,12-15\t1\t\tN/A\n" +
	"NIC0\tPIX\tNODE\tSYS\t X \t\t\t\t\n"

const smiOutput = smiMatrix + `
Legend:

  X    = Self
  SYS  = Across sockets
  NV#  = A bonded set of # NVLinks

NIC Legend:

  NIC0: mlx5_7
`

func mustParse(t *testing.T, text string) *topology.Machine {
	t.Helper()
	machine, err := smi.Parse(text)
	require.NoError(t, err)
	return machine
}

// formatLocality returns "<NUMA node ID>:<CPU list>" for each GPU, separated by spaces.
func formatLocality(machine *topology.Machine) string {
	var items []string
	for _, gpu := range machine.GPUs {
		items = append(items, fmt.Sprintf("%d:%s", gpu.NUMANodeID, gpu.CPUs))
	}
	return strings.Join(items, " ")
}

// editOutput returns smiOutput with the replacements of strings.NewReplacer(oldNewPairs...).
func editOutput(oldNewPairs ...string) string {
	return strings.NewReplacer(oldNewPairs...).Replace(smiOutput)
}

func prefixOutputLines(prefix string) string { return prefix + editOutput("\n", "\n"+prefix) }

// generateUniformMatrix returns a matrix of gpuCount GPUs in which every link is PHB.
func generateUniformMatrix(gpuCount int) string {
	var header, rows strings.Builder
	for i := range gpuCount {
		fmt.Fprintf(&header, " GPU%d", i)
		fmt.Fprintf(&rows, "\nGPU%d%s X%s", i, strings.Repeat(" PHB", i), strings.Repeat(" PHB", gpuCount-i-1))
	}
	return header.String() + rows.String()
}

func TestParseWithUnmodifiedOutput(t *testing.T) {
	machine := mustParse(t, smiOutput)
	assert.True(t, machine.Simulated)
	assert.Equal(t, "0:0-3,8-11 0:0-3,8-11 1:4-7,12-15", formatLocality(machine))
	assert.Equal(t, topology.Path{PCIe: topology.NODE, NVLinkCount: 4}, machine.Paths[0][1])
	assert.Equal(t, topology.Path{PCIe: topology.SYS}, machine.Paths[2][1])
	assert.Equal(t, []topology.NIC{{Name: "mlx5_7"}}, machine.NICs)
	assert.Equal(t, [][]topology.Link{{topology.PIX}, {topology.NODE}, {topology.SYS}}, machine.NICLinks)
}

type formatVariant struct{ name, text string }

// listFormatVariants returns inputs that describe the same machine as smiOutput.
func listFormatVariants() []formatVariant {
	return []formatVariant{
		{name: "spaces", text: editOutput("\t", "    ")},
		{name: "single spaces", text: regexp.MustCompile(`[ \t]+`).ReplaceAllString(smiOutput, " ")},
		{name: "no-break spaces", text: editOutput("\t", "\u00a0 ")},
		{name: "CRLF", text: editOutput("\n", "\r\n")},
		{name: "blank lines", text: editOutput("\n", "\n\n")},
		{name: "padding tabs", text: editOutput("\t", "\t\t")},
		{name: "no indentation", text: strings.TrimSpace(smiOutput)},
		{name: "underlined header", text: editOutput("\tGPU0\t", "\t\x1b[4mGPU0\t", "NUMA ID", "NUMA ID\x1b[0m")},
		{name: "underlined header without ESC", text: editOutput("\tGPU0\t", "\t[4mGPU0\t", "NUMA ID", "NUMA ID[0m")},
		{name: "shell prompt", text: "me@box:~$ nvidia-smi topo -m\n" + smiOutput + "me@box:~$ "},
		{name: "code fence", text: "```console\n" + smiOutput + "```\n"},
		{name: "surrounding sentences", text: "GPU0 and GPU1 are slow:\n" + smiOutput + "GPU0 is in the top slot.\n"},
		{name: "heading before the header", text: "GPU Topology: " + smiOutput},
		{name: "quoted email", text: prefixOutputLines("> ")},
		{name: "log prefix", text: prefixOutputLines("2025-01-02T03:04:05Z [rank0]: ")},
		{
			name: "Markdown table",
			text: editOutput("NUMA ID\n", "NUMA ID\n|---|---|\n", "\t", " | ", "mlx5_7", `mlx5\_7`),
		},
		{name: "concatenated labels", text: editOutput("GPU2\tNIC0\tCPU", "GPU2NIC0CPU")},
		{name: "SOC instead of SYS", text: editOutput("SYS", "SOC")},
		{name: "NIC names as row labels", text: strings.ReplaceAll(smiMatrix, "NIC0", "mlx5_7")},
		{name: "space after a comma", text: editOutput(",", ", ")},
		{
			name: "no NUMA columns",
			text: editOutput("\tNUMA Affinity\tGPU NUMA ID", "", "\t0\t\tN/A", "", "\t1\t\tN/A", ""),
		},
	}
}

func TestParseWithFormatVariants(t *testing.T) {
	for _, variant := range listFormatVariants() {
		t.Run(variant.name, func(t *testing.T) {
			assert.Equal(t, mustParse(t, smiOutput), mustParse(t, variant.text))
		})
	}
}

func TestParseLocalityColumns(t *testing.T) {
	const allColumns = "CPU Affinity\tNUMA Affinity\tGPU NUMA ID"
	testCases := []struct {
		name                 string
		header               string
		gpu0Cells            string
		gpu1Cells            string
		expectedLocality     string
		expectedMemoryIsNUMA bool
	}{
		{
			name:             "N/A is an unknown NUMA node",
			header:           allColumns,
			gpu0Cells:        "0-7\tN/A\t\tN/A",
			gpu1Cells:        "0-7\tN/A\t\tN/A",
			expectedLocality: "-1:0-7 -1:0-7",
		},
		{
			name:             "a range is an unknown NUMA node",
			header:           allColumns,
			gpu0Cells:        "0-7\t0-1\t\tN/A",
			gpu1Cells:        "0-7\t0,1\t\tN/A",
			expectedLocality: "-1:0-7 -1:0-7",
		},
		{
			name:             "-1 is an unknown NUMA node",
			header:           allColumns,
			gpu0Cells:        "0-7\t-1\t\tN/A",
			gpu1Cells:        "0-7\t-1\t\tN/A",
			expectedLocality: "-1:0-7 -1:0-7",
		},
		{
			name:             "sparse NUMA node IDs",
			header:           allColumns,
			gpu0Cells:        "0-3\t0\t\tN/A",
			gpu1Cells:        "4-7\t8\t\tN/A",
			expectedLocality: "0:0-3 8:4-7",
		},
		{
			name:             "two tabs are an empty CPU Affinity cell",
			header:           allColumns,
			gpu0Cells:        "\t0\t\tN/A",
			gpu1Cells:        "1\t1\t\tN/A",
			expectedLocality: "0: 1:1",
		},
		{
			name:                 "Grace lists the CPU node first",
			header:               allColumns,
			gpu0Cells:            "0-3\t0,4-11\t\t4",
			gpu1Cells:            "4-7\t1,13-19\t\t12",
			expectedLocality:     "0:0-3 1:4-7",
			expectedMemoryIsNUMA: true,
		},
		{
			name:             "SYS does not imply different NUMA nodes",
			header:           "CPU Affinity",
			gpu0Cells:        "0-7",
			gpu1Cells:        "0-7",
			expectedLocality: "0:0-7 0:0-7",
		},
		{
			name:             "inferred NUMA node IDs follow CPU order",
			header:           "CPU Affinity",
			gpu0Cells:        "4-7",
			gpu1Cells:        "0-3",
			expectedLocality: "1:4-7 0:0-3",
		},
		{name: "no locality columns", expectedLocality: "-1: -1:"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			machine := mustParse(t, fmt.Sprintf("\tGPU0\tGPU1\t%s\nGPU0\t X \tSYS\t%s\nGPU1\tSYS\t X \t%s",
				testCase.header, testCase.gpu0Cells, testCase.gpu1Cells))
			assert.Equal(t, testCase.expectedLocality, formatLocality(machine))
			assert.Equal(t, testCase.expectedMemoryIsNUMA, machine.GPUs[1].MemoryIsNUMA)
		})
	}
}

func TestParseWithOneGPU(t *testing.T) {
	machine := mustParse(t, "\tGPU0\tCPU Affinity\tNUMA Affinity\nGPU0\t X \t0-15\t0\n")
	assert.Equal(t, "0:0-15", formatLocality(machine))
}

func TestParseWith64GPUs(t *testing.T) {
	assert.Len(t, mustParse(t, generateUniformMatrix(64)).GPUs, 64)
}

type invalidInput struct{ name, text, expectedError string }

func listInvalidInputs() []invalidInput {
	lines := strings.SplitAfter(smiMatrix, "\n")
	return []invalidInput{
		{name: "no matrix", text: "command not found", expectedError: "no GPU matrix found"},
		{name: "no header", text: strings.Join(lines[1:], ""), expectedError: "line 1: the header line"},
		{name: "no rows", text: lines[0], expectedError: "line 1: no GPU rows"},
		{
			name:          "last rows missing",
			text:          strings.Join(lines[:3], ""),
			expectedError: `line 1: after GPU1 the header continues with "GPU2`,
		},
		{
			name:          "middle row missing",
			text:          editOutput(lines[2], ""),
			expectedError: "line 3: found row GPU2, expected row GPU1",
		},
		{
			name:          "duplicate row",
			text:          editOutput(lines[2], lines[2]+lines[2]),
			expectedError: "line 4: duplicate row for GPU1",
		},
		{
			name:          "NIC column missing",
			text:          editOutput("\tNIC0\t", "\t"),
			expectedError: "line 5: NIC0 has a row but no column",
		},
		{
			name:          "link cell missing",
			text:          editOutput("NV4\tSYS\tPIX", "NV4\tPIX"),
			expectedError: "line 2: GPU0 has 3 links for 4 columns",
		},
		{
			name:          "unknown link class",
			text:          editOutput("NV4\tSYS\tPIX", "NV4\tOK\tPIX"),
			expectedError: `line 2: GPU0 has 2 links for 4 columns: "OK" is not`,
		},
		{
			name:          "asymmetric link",
			text:          editOutput("GPU1\tNV4", "GPU1\tNV2"),
			expectedError: "line 3: GPU1 to GPU0 is NV2, but line 2 has NV4",
		},
		{
			name:          "X not on the diagonal",
			text:          editOutput(" X \tNV4", "NV4\t X "),
			expectedError: "line 2: GPU0 to GPU0 is NV4",
		},
		{name: "NVLink to a NIC", text: editOutput("PIX", "NV1"), expectedError: "line 5: NIC0 is not a GPU"},
		{
			name:          "wrapped line",
			text:          editOutput("PIX\t0-3", "PIX\n0-3"),
			expectedError: `line 3: "0-3,8-11 0 N/A" interrupts the matrix`,
		},
		{
			name:          "truncated CPU list",
			text:          editOutput("NODE\t0-3,8-11", "NODE\t3,8-11"),
			expectedError: "line 3: the CPUs of GPU1 (3,8-11) overlap",
		},
		{name: "malformed CPU list", text: editOutput("4-7,", "-7,"), expectedError: "line 4: CPU Affinity of GPU2"},
		{name: "CPU range too large", text: editOutput("12-15", "12-9999999999"), expectedError: "exceeds the limit"},
		{
			name:          "locality value missing",
			text:          editOutput("\t1\t\tN/A", "\t1"),
			expectedError: "line 4: GPU2 has 2 values after its links",
		},
		{name: "two matrices", text: smiMatrix + smiMatrix, expectedError: "line 6: found a second matrix"},
		{
			name:          "control code in a NIC name",
			text:          editOutput("mlx5_7", "mlx\x1b]0;7\a"),
			expectedError: `line 15: invalid NIC name "mlx\x1b]0;7\a"`,
		},
		{name: "more than 64 GPUs", text: generateUniformMatrix(65), expectedError: "line 66: more than 64 GPUs"},
	}
}

func TestParseWithInvalidInput(t *testing.T) {
	for _, input := range listInvalidInputs() {
		t.Run(input.name, func(t *testing.T) {
			_, err := smi.Parse(input.text)
			assert.ErrorContains(t, err, input.expectedError)
		})
	}
}

// Every prefix of the matrix must be rejected or produce the complete machine.
func TestParseWithTruncatedInput(t *testing.T) {
	expected := mustParse(t, smiMatrix)
	for length := range len(smiMatrix) {
		if actual, err := smi.Parse(smiMatrix[:length]); err == nil {
			assert.Equal(t, expected, actual, "input truncated to %d bytes", length)
		}
	}
}

// requireJSONRoundTrip checks that machine is unchanged by encoding and
// decoding, and therefore that it passes the validation of Machine.UnmarshalJSON.
func requireJSONRoundTrip(t *testing.T, machine *topology.Machine) {
	t.Helper()
	expected, err := json.Marshal(machine)
	require.NoError(t, err)
	var decoded *topology.Machine
	require.NoError(t, json.Unmarshal(expected, &decoded))
	actual, err := json.Marshal(decoded)
	require.NoError(t, err)
	require.Equal(t, string(expected), string(actual))
}

func FuzzParse(f *testing.F) {
	for _, variant := range listFormatVariants() {
		f.Add(variant.text)
	}
	for _, input := range listInvalidInputs() {
		if len(input.text) < 2*len(smiOutput) {
			f.Add(input.text)
		}
	}
	errorPattern := regexp.MustCompile(`^(?:line \d+: |no GPU matrix found)\PC+$`)
	f.Fuzz(func(t *testing.T, text string) {
		machine, err := smi.Parse(text)
		if err != nil {
			require.Regexp(t, errorPattern, err.Error())
			return
		}
		requireJSONRoundTrip(t, machine)
	})
}
