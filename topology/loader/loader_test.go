package loader_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

const (
	smiOutput   = "GPU0 GPU1\nGPU0 X NV2\nGPU1 NV2 X\n"
	machineJSON = `{"gpus":[{},{}],"links":[["X","NV2"],["NV2","X"]]}`
)

func writeUTF16File(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "from PowerShell.txt")
	require.NoError(t, os.WriteFile(path, []byte(encoded), 0o600))
	return path
}

func TestLoadWithEachFormatAndSource(t *testing.T) {
	formats := []struct{ name, text string }{
		{name: "nvidia-smi output", text: smiOutput},
		{name: "JSON", text: machineJSON},
		{name: "JSON in a code fence", text: "$ cat node.json\n```json\n" + machineJSON + "\n```\n"},
		{name: "nvidia-smi output after a JSON log line", text: "log:\n{\"level\":1}\n" + smiOutput},
	}
	for _, format := range formats {
		t.Run(format.name, func(t *testing.T) {
			testCases := []struct{ name, source string }{
				{name: "inline", source: format.text},
				{name: "inline with a leading space", source: " " + format.text},
				{name: "UTF-16 file", source: writeUTF16File(t, format.text)},
				{name: "stdin with a byte order mark", source: "-"},
			}
			for _, testCase := range testCases {
				t.Run(testCase.name, func(t *testing.T) {
					machine, err := loader.Load(testCase.source, strings.NewReader("\ufeff"+format.text))
					require.NoError(t, err)
					assert.Equal(t, topology.NV(2), machine.Paths[0][1].Link())
				})
			}
		})
	}
}

func TestLoadWithUpperCasePresetName(t *testing.T) {
	machine, err := loader.Load(" DGX2 ", nil)
	require.NoError(t, err)
	assert.Len(t, machine.GPUs, 16)
}

func TestLoadWithInvalidSource(t *testing.T) {
	testCases := []struct{ name, source, expectedError string }{
		{
			name:          "unknown preset",
			source:        "dgx3",
			expectedError: `"dgx3" is neither a file nor a built-in machine (bridge-pairs, `,
		},
		{
			name:          "two JSON objects",
			source:        machineJSON + "\n" + machineJSON,
			expectedError: "line 2: invalid character '{' after top-level value",
		},
		{name: "truncated JSON", source: machineJSON[:20], expectedError: "line 1: unexpected end"},
		{name: "empty file", source: os.DevNull, expectedError: "input is empty"},
		{name: "empty source", source: "", expectedError: "neither a file nor a built-in machine"},
		{name: "directory", source: t.TempDir(), expectedError: "is a directory"},
		{name: "JSON syntax error", source: "{\n\"gpus\": [,]}", expectedError: "line 2: invalid character"},
		{name: "number as GPU", source: `{"gpus":[0,3]}`, expectedError: `"gpus" cannot be a JSON number`},
		{name: "number as model", source: `{"gpus":[{"model":1}]}`, expectedError: `"model" cannot be a JSON number`},
		{
			name:          "boolean as link",
			source:        `{"gpus":[{}],"links":[[true]]}`,
			expectedError: `"links" cannot be a JSON bool`,
		},
		{name: "truncated matrix", source: "GPU0 GPU1\nGPU0 X NV2\n", expectedError: "--machine: line 1: "},
		{name: "unbounded stdin", source: "-", expectedError: "standard input: input exceeds the limit of 1 MiB"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			_, err := loader.Load(testCase.source, rand.Reader)
			assert.ErrorContains(t, err, testCase.expectedError)
		})
	}
}
