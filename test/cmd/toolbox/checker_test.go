package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTryLockSharesWithOvercommittedGPU(t *testing.T) {
	t.Run("shared GPU", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "nvidia0")
		assert.True(t, tryLockShares(path, 3))
		assert.True(t, tryLockShares(path, 4))
		assert.False(t, tryLockShares(path, 2))
	})
	t.Run("whole GPU", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "nvidia0")
		assert.True(t, tryLockShares(path, sharesPerGPU))
		assert.False(t, tryLockShares(path, 1))
	})
}
