package inventory

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

func TestRunRestoresSpecFiles(t *testing.T) {
	const gpuSpecPath = "cdi/gpu-affinity.nri.io-gpu.json"
	overwriteFile := func(path string) error { return os.WriteFile(path, []byte("{}"), 0o600) }
	removeDirectory := func(path string) error { return os.RemoveAll(filepath.Dir(path)) }
	testCases := []struct {
		name       string
		path       string
		modifyFile func(path string) error
	}{
		{"deleted GPU spec", gpuSpecPath, os.Remove},
		{"changed GPU spec", gpuSpecPath, overwriteFile},
		{"deleted spec directory", gpuSpecPath, removeDirectory},
		{"deleted NIC spec", "cdi/gpu-affinity.nri.io-nic.json", os.Remove},
		{"deleted environment spec", "cdi/gpu-affinity.nri.io-env.json", os.Remove},
		{"deleted machine description", "machine.json", os.Remove},
		{"changed machine description", "machine.json", overwriteFile},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := setUpTest(t, "t4-4")
				source, err := NewSimulatedSource("dgx-h100", "node", node.hostRoot)
				require.NoError(t, err)
				node.monitor.Source = source
				node.monitor.NICPatterns = []string{"*"}
				node.refreshMachine()
				path := filepath.Join(node.hostRoot, testCase.path)
				expected, err := os.ReadFile(path)
				require.NoError(t, err)
				stopMonitor := node.startMonitor(func(*topology.Machine) {})
				defer stopMonitor()

				require.NoError(t, testCase.modifyFile(path))
				waitForPoll()
				actual, err := os.ReadFile(path)
				require.NoError(t, err)
				assert.Equal(t, string(expected), string(actual))

				restoredInfo, err := os.Stat(path)
				require.NoError(t, err)
				waitForPoll()
				currentInfo, err := os.Stat(path)
				require.NoError(t, err)
				assert.True(t, os.SameFile(restoredInfo, currentInfo), "an intact file is not rewritten")
			})
		})
	}
}

// waitForPoll advances the synctest clock by pollInterval, and waits until Monitor.Run is idle.
func waitForPoll() {
	time.Sleep(pollInterval)
	synctest.Wait()
}

func TestRunReportsUnwritableSpecAndRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := setUpTest(t, "t4-4")
		specStatuses := make(chan error, 2)
		node.monitor.OnSpecStatus = func(err error) { specStatuses <- err }
		node.monitor.Source = sourceWithoutXids{node.monitor.Source}
		node.refreshMachine()
		expected := node.readSpecFile("gpu")
		stopMonitor := node.startMonitor(func(*topology.Machine) {})
		defer stopMonitor()

		require.NoError(t, os.RemoveAll(node.monitor.CDIDirectory))
		require.NoError(t, os.WriteFile(node.monitor.CDIDirectory, nil, 0o600))
		assert.ErrorContains(t, <-specStatuses, "not a directory")

		require.NoError(t, os.Remove(node.monitor.CDIDirectory))
		assert.NoError(t, <-specStatuses)
		assert.Equal(t, expected, node.readSpecFile("gpu"))
		assert.Equal(t, 1, node.generatedSpecCount, "restoring a spec does not call the driver")
	})
}
