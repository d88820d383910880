package probe_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/probe"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// collectReport probes a temporary device directory that has deviceNodes. A nil machine simulates a missing driver.
func collectReport(t *testing.T, machine *topology.Machine, deviceNodes ...string) probe.Report {
	t.Helper()
	deviceDirectory := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(deviceDirectory, "infiniband"), 0o700))
	// A directory cannot be opened for writing, so nvidia7 simulates a device node that exists but is inaccessible.
	require.NoError(t, os.Mkdir(filepath.Join(deviceDirectory, "nvidia7"), 0o700))
	for _, deviceNode := range deviceNodes {
		require.NoError(t, os.WriteFile(filepath.Join(deviceDirectory, deviceNode), nil, 0o600))
	}
	report, err := probe.CollectReport(deviceDirectory, func() (*topology.Machine, error) {
		if machine == nil {
			return nil, errors.New("no driver")
		}
		return machine, nil
	})
	require.NoError(t, err)
	return report
}

func TestCollectReportWithoutGPUsOrDriver(t *testing.T) {
	report := collectReport(t, nil, "nvidiactl")
	encoded, err := json.Marshal(report)
	require.NoError(t, err)
	assert.Regexp(t, `"gpus":\[\],"uuids":\[\],"nics":\[\],"cpus":"\d`, string(encoded))
	assert.ErrorContains(t, report.CheckExpectation(probe.ExpectNUMA), "no GPU is accessible")
}

func TestCollectReportMatchesDevicesByDeviceNumber(t *testing.T) {
	machine := presets.NewMachine("dgx-h100")
	machine.GPUs[0].Minor = 2
	machine.GPUs[2].Minor = 0
	machine.NICs[0].Verbs = "uverbs1"
	machine.NICs[1].Verbs = "uverbs0"
	report := collectReport(t, machine, "nvidia2", "nvidia-uvm", "infiniband/uverbs1")
	assert.Equal(t, []int{2}, report.GPUs)
	assert.Equal(t, []string{machine.GPUs[0].UUID}, report.UUIDs)
	assert.Equal(t, []string{"mlx5_0"}, report.NICs)
}

func TestCheckExpectationUsesOnlyAccessibleDevices(t *testing.T) {
	testCases := []struct {
		name              string
		machine           string
		deviceNodes       []string
		expectedSatisfied []string
	}{
		{
			name:              "GPUs on one NVLink bridge",
			machine:           "bridge-pairs",
			deviceNodes:       []string{"nvidia0", "nvidia1"},
			expectedSatisfied: []string{"nvlink", "numa"},
		},
		{
			name:              "GPUs on different NVLink bridges",
			machine:           "bridge-pairs",
			deviceNodes:       []string{"nvidia1", "nvidia2"},
			expectedSatisfied: []string{"numa"},
		},
		{
			name:              "one GPU without NVLink",
			machine:           "t4-4",
			deviceNodes:       []string{"nvidia0"},
			expectedSatisfied: []string{"numa"},
		},
		{
			name:              "one GPU with its local NIC",
			machine:           "dgx-h100",
			deviceNodes:       []string{"nvidia0", "infiniband/uverbs0"},
			expectedSatisfied: []string{"nvlink", "numa", "rdma"},
		},
		{
			name:              "GPUs on two NUMA nodes with one NIC",
			machine:           "dgx-h100",
			deviceNodes:       []string{"nvidia0", "nvidia4", "infiniband/uverbs0"},
			expectedSatisfied: []string{"nvlink"},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			report := collectReport(t, presets.NewMachine(testCase.machine), testCase.deviceNodes...)
			var actualSatisfied []string
			for _, name := range probe.ListExpectationNames() {
				if report.CheckExpectation(probe.Expectation(name)) == nil {
					actualSatisfied = append(actualSatisfied, name)
				}
			}
			assert.Equal(t, testCase.expectedSatisfied, actualSatisfied)
		})
	}
}

func TestCheckExpectationAcceptsHiddenPeersOnlyForSingleGPU(t *testing.T) {
	machine := presets.NewMachine("t4-4")
	machine.GPUs[0].HasHiddenPeers = true
	machine.GPUs[1].HasHiddenPeers = true
	assert.NoError(t, collectReport(t, machine, "nvidia0").CheckExpectation(probe.ExpectNVLink))
	assert.Error(t, collectReport(t, machine, "nvidia0", "nvidia1").CheckExpectation(probe.ExpectNVLink))
}

func TestParseExpectation(t *testing.T) {
	testCases := []struct {
		name  string
		value string
		// expected is empty if an error is expected.
		expected probe.Expectation
	}{
		{name: "exact name", value: "rdma", expected: probe.ExpectRDMA},
		{name: "upper case and white space", value: " NVLink ", expected: probe.ExpectNVLink},
		{name: "blank", value: " "},
		{name: "unknown name", value: "pcie"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			actual, err := probe.ParseExpectation(testCase.value)
			assert.Equal(t, testCase.expected, actual)
			assert.Equal(t, testCase.expected == "", err != nil, "error: %v", err)
		})
	}
}
