package checkpoint_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

const goldenCheckpointPath = "testdata/ledger-v1.json"

// newStore returns a Store for manager whose file, in a temporary directory, does not exist yet.
func newStore(t *testing.T, manager *allocation.Manager) *checkpoint.Store {
	return &checkpoint.Store{Path: filepath.Join(t.TempDir(), "ledger.json"), Manager: manager}
}

func TestStoreLoadVersion1(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{Sharing: apis.SharingEnforced})
	wholeGPUPod := allocationtest.NewPinnedPod("whole", 1, 2)
	sharePod := podinfotest.NewGPUPod("shared", 1, podinfotest.NewGPUMemoryLimit(1000))
	node.AddPods(wholeGPUPod, sharePod)
	store := &checkpoint.Store{Path: goldenCheckpointPath, Manager: node.Manager}
	require.NoError(t, store.Load())
	node.ReconnectRuntime()

	wholeGPUResult := node.StartContainer(wholeGPUPod, "main").Result
	assert.Equal(t, topology.NewGPUSet(3), wholeGPUResult.Indexes)
	assert.Equal(t, "20,44", wholeGPUResult.CPUs)
	expectedShare := allocation.Allocation{
		GPUs:      node.Machine().ListUUIDs(topology.NewGPUSet(2)),
		MemoryMiB: 1000,
		Cores:     10,
		Trusted:   true,
	}
	assert.Equal(t, expectedShare, node.StartContainer(sharePod, "main").Result.Allocation)
	assert.Equal(t, topology.NewGPUSet(0), node.GetSnapshot().FreeGPUs,
		"the claim allocates GPU 1, and has only admin access to GPU 0")
}

// A key that Load drops, or one that Save adds, makes the saved file differ from the golden file.
func TestStoreRoundTripVersion1(t *testing.T) {
	testCases := []struct {
		name         string
		synchronizes bool
	}{
		{"before Synchronize", false},
		{"after Synchronize", true},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			node.AddPods(
				allocationtest.NewPinnedPod("whole", 1, 2),
				podinfotest.NewGPUPod("shared", 1, podinfotest.NewGPUMemoryLimit(1000)),
			)
			goldenStore := &checkpoint.Store{Path: goldenCheckpointPath, Manager: node.Manager}
			require.NoError(t, goldenStore.Load())
			if testCase.synchronizes {
				node.ReconnectRuntime()
			}
			store := newStore(t, node.Manager)
			require.NoError(t, store.Save())
			assertJSONFilesEqual(t, goldenCheckpointPath, store.Path)
		})
	}
}

func TestStoreLoadNewerVersion(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	store := newStore(t, node.Manager)
	content := `{"version":2,"newKey":true,"claims":[{"uid":"a","devices":[{"uuid":"` + goldenGPUUUID + `"}]}]}`
	require.NoError(t, os.WriteFile(store.Path, []byte(content), 0o600))
	require.NoError(t, store.Load())
	assert.Equal(t, topology.NewGPUSet(1), node.GetSnapshot().AllocatedGPUs)
}

func TestStoreLoadInvalidFile(t *testing.T) {
	testCases := []struct {
		name, content string
	}{
		{"empty", ""},
		{"truncated", `{"version":1,"grants":[{"pod"`},
		{"changed type", `{"version":2,"grants":{}}`},
		{"CPU list out of range", `{"version":1,"grants":[{"cpus":"0-99999999"}]}`},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			container := node.RunPodOnGPUs("a", 3)
			node.RestartAgent(nil)
			store := newStore(t, node.Manager)
			require.NoError(t, os.WriteFile(store.Path, []byte(testCase.content), 0o600))
			assert.Error(t, store.Load())
			node.ReconnectRuntime()
			assert.Equal(t, container.Result.Indexes, node.GetSnapshot().AllocatedGPUs)
		})
	}
}

// An agent that exits before its first Synchronize must not drop the allocations that it has loaded.
func TestStoreRoundTripWithoutSynchronize(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	store := newStore(t, node.Manager)
	require.NoError(t, store.Load(), "a missing file is not an error")
	node.RunPodOnGPUs("a", 3)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, store.RunSaveLoop(ctx))

	restartedManager := allocation.NewManager(node.Machine(), allocation.Config{})
	restartedStore := &checkpoint.Store{Path: store.Path, Manager: restartedManager}
	require.NoError(t, restartedStore.Load())
	expected, err := json.Marshal(node.GetCheckpoint())
	require.NoError(t, err)
	actual, err := json.Marshal(restartedManager.GetCheckpoint())
	require.NoError(t, err)
	assert.JSONEq(t, string(expected), string(actual))
}
