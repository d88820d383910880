package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestParseGPUListValid(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	testCases := []struct{ name, list, expected string }{
		{name: "empty", list: "", expected: "none"},
		{name: "none", list: "None", expected: "none"},
		{name: "comma and space", list: "0, 3", expected: "0,3"},
		{name: "spaces and trailing comma", list: " 0 3,", expected: "0,3"},
		{name: "JSON array", list: "[0, 3]", expected: "0,3"},
		{name: "duplicate", list: "3,3", expected: "3"},
		{name: "range and index", list: "1-3,7", expected: "1,2,3,7"},
		{name: "range with spaces", list: "1 - 3", expected: "1,2,3"},
		{name: "range with dots", list: "1..3", expected: "1,2,3"},
		{name: "GPU prefixes", list: "GPU0, gpu 3", expected: "0,3"},
		{name: "range with en dash", list: "GPU4–GPU5", expected: "4,5"},
		{name: "upper-case UUID", list: strings.ToUpper(machine.GPUs[6].UUID) + ",1", expected: "1,6"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			actual, err := parseGPUList(testCase.list, machine)
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, actual.String())
		})
	}
}

func TestParseGPUListInvalid(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	testCases := []struct{ name, list string }{
		{name: "index out of range", list: "8"},
		{name: "negative index", list: "-1"},
		{name: "negative index after comma", list: "0, -1"},
		{name: "negative index after space", list: "0 -1"},
		{name: "descending range", list: "3-1"},
		{name: "range end out of range", list: "6-8"},
		{name: "fraction", list: "1.5"},
		{name: "word", list: "one"},
		{name: "integer overflow", list: "99999999999999999999"},
		{name: "unknown UUID", list: "GPU-abc"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			_, err := parseGPUList(testCase.list, machine)
			assert.ErrorContains(t, err, "matches no GPU of this machine")
		})
	}
}
