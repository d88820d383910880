package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
)

const (
	goldenFaultsPath = "testdata/faults-v1.json"
	goldenGPUUUID    = "GPU-ce176653-3d2e-7b29-65c7-5c7cc4425ae6"
)

// newFaultFile returns a FaultFile in a temporary directory. The file does not exist yet.
func newFaultFile(t *testing.T) checkpoint.FaultFile {
	return checkpoint.FaultFile(filepath.Join(t.TempDir(), "faults.json"))
}

func assertJSONFilesEqual(t *testing.T, expectedPath, actualPath string) {
	t.Helper()
	expected, err := os.ReadFile(expectedPath)
	require.NoError(t, err)
	actual, err := os.ReadFile(actualPath)
	require.NoError(t, err)
	assert.JSONEq(t, string(expected), string(actual))
}

func TestFaultFileLoadVersion1(t *testing.T) {
	actual, err := checkpoint.FaultFile(goldenFaultsPath).Load()
	require.NoError(t, err)
	assert.Equal(t, map[string]uint64{goldenGPUUUID: 79}, actual)
}

func TestFaultFileLoadMissingFile(t *testing.T) {
	actual, err := newFaultFile(t).Load()
	require.NoError(t, err)
	assert.Empty(t, actual)
}

func TestFaultFileLoadNewerVersion(t *testing.T) {
	file := newFaultFile(t)
	require.NoError(t, os.WriteFile(string(file), []byte(`{"version":2,"xids":{"GPU-a":48},"newKey":true}`), 0o600))
	actual, err := file.Load()
	require.NoError(t, err)
	assert.Equal(t, map[string]uint64{"GPU-a": 48}, actual)
}

func TestFaultFileLoadInvalidJSON(t *testing.T) {
	file := newFaultFile(t)
	require.NoError(t, os.WriteFile(string(file), []byte(`{"version":1,"xids":{`), 0o600))
	actual, err := file.Load()
	assert.ErrorContains(t, err, string(file))
	assert.Empty(t, actual)
}

func TestFaultFileSaveReplacesContentWithVersion1(t *testing.T) {
	file := newFaultFile(t)
	require.NoError(t, file.Save(map[string]uint64{"GPU-recovered": 48}))
	require.NoError(t, file.Save(map[string]uint64{goldenGPUUUID: 79}))
	assertJSONFilesEqual(t, goldenFaultsPath, string(file))
}

func TestFaultFileSaveInMissingDirectory(t *testing.T) {
	file := checkpoint.FaultFile(filepath.Join(t.TempDir(), "missing", "faults.json"))
	err := file.Save(nil)
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, string(file))
}
