package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// singleGPUMatrix is `nvidia-smi topo -m` output without CPU affinity. The format has no GPU models either.
const singleGPUMatrix = "GPU0\nGPU0 X"

func encodeMachine(t *testing.T, machine *topology.Machine) string {
	t.Helper()
	encoded, err := json.Marshal(machine)
	require.NoError(t, err)
	return string(encoded)
}

// newDiscoveredMachine returns a machine as NVML discovery reports it.
func newDiscoveredMachine() *topology.Machine {
	machine := presets.NewMachine("t4-4")
	machine.Name = "this machine"
	machine.Simulated = false
	return machine
}

func TestShowJSONRoundTrip(t *testing.T) {
	for _, name := range presets.ListNames() {
		t.Run(name, func(t *testing.T) {
			expected := mustRunProgram(t, "", "show", "--machine", name, "-o", "json")
			actual := mustRunProgram(t, expected, "show", "--machine", "-", "-o", " JSON")
			assert.Equal(t, expected, actual)
		})
	}
}

func TestShowTitleMarksLoadedMachine(t *testing.T) {
	testCases := []struct {
		name         string
		source       string
		expectedName string
	}{
		{name: "preset", source: "t4-4", expectedName: "t4-4"},
		{name: "nvidia-smi output", source: singleGPUMatrix, expectedName: "nvidia-smi"},
		{name: "saved from hardware", source: encodeMachine(t, newDiscoveredMachine()), expectedName: "saved machine"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			title, _, _ := strings.Cut(mustRunProgram(t, "", "show", "--machine", testCase.source), "\n")
			assert.Equal(t, testCase.expectedName+" (a description, not detected hardware)", title)
		})
	}
}

func TestShowAndPlaceWithoutMachineFlag(t *testing.T) {
	for _, commandLine := range []string{"show", "place --gpus 1"} {
		args := strings.Fields(commandLine)
		t.Run(args[0]+" discovers the local machine", func(t *testing.T) {
			discover := func() (*topology.Machine, error) { return newDiscoveredMachine(), nil }
			result := runProgram(Options{DiscoverMachine: discover}, "", args...)
			assert.Zero(t, result.exitCode)
			assert.Regexp(t, "^this machine\n", result.stdout)
		})
		t.Run(args[0]+" reports a discovery error", func(t *testing.T) {
			discover := func() (*topology.Machine, error) { return nil, errors.New("no driver") }
			result := runProgram(Options{DiscoverMachine: discover}, "", args...)
			assert.Equal(t, 2, result.exitCode)
			assert.Regexp(t, "^gpu-affinity: no driver; .*pass --machine\n$", result.stderr)
		})
		t.Run(args[0]+" fails in a binary without discovery", func(t *testing.T) {
			result := runProgram(Options{}, "", args...)
			assert.Equal(t, 2, result.exitCode)
			assert.Empty(t, result.stdout)
			assert.Contains(t, result.stderr, "pass --machine, or run gpu-affinity on the node")
		})
	}
}

func TestOutputHasNoControlCharactersFromMachine(t *testing.T) {
	const controlCharacters = "\x1b[2J\u009b1m\a\r\u202e"
	machine := presets.NewMachine("t4-4")
	machine.Name = "a" + controlCharacters
	machine.GPUs[0].Model = "b" + controlCharacters
	machine.GPUs[1].Fault = "c" + controlCharacters
	machine.GPUs[2].UUID = "d" + controlCharacters
	for _, commandLine := range []string{"show", "show -o json", "place --gpus 3", "place --gpus 3 -o json"} {
		t.Run(commandLine, func(t *testing.T) {
			output := mustRunProgram(t, encodeMachine(t, machine), strings.Fields(commandLine+" --machine -")...)
			assert.Regexp(t, `^[\PC\n]+$`, output)
		})
	}
}
