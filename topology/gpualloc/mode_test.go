package gpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

func TestParseModeIgnoresCaseAndWhiteSpace(t *testing.T) {
	mode, err := gpualloc.ParseMode(" NUMA-Strict\n")
	require.NoError(t, err)
	assert.Equal(t, gpualloc.ModeNUMAStrict, mode)
}

func TestParseSpreadIgnoresCase(t *testing.T) {
	spread, err := gpualloc.ParseSpread("Spread")
	require.NoError(t, err)
	assert.True(t, spread)
}

func TestParseNICModeWithUnknownValue(t *testing.T) {
	_, err := gpualloc.ParseNICMode("close")
	assert.EqualError(t, err, `unknown value "close": use one of none, near, near-strict`)
}
