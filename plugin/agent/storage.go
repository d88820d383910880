package agent

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

// setSpecStatus implements inventory.Monitor.OnSpecStatus.
func (a *agent) setSpecStatus(err error) {
	if err != nil {
		err = newWriteFailure("the CDI specs in "+preflight.CDIDirectory, err)
	}
	a.conditions.setResult(conditionSpecsIntact, err)
}

// checkCheckpoint retries a failed save of store, and returns an error if pods cannot start because its file
// is unwritable. That applies only to DRA, where the preparation of a claim fails unless it is saved.
func checkCheckpoint(store *checkpoint.Store, api apis.API) error {
	err := store.Save()
	if api != apis.APIDRA {
		return nil
	}
	if err == nil {
		// Save does not write an unchanged checkpoint, so it detects a full file system only after a claim has failed.
		probePath := store.Path + ".probe"
		err = os.WriteFile(probePath, []byte{0}, 0o600)
		_ = os.Remove(probePath) // The next call overwrites a remaining file.
	}
	if err != nil {
		return newWriteFailure("the checkpoint "+store.Path, err)
	}
	return nil
}

// newWriteFailure returns the readiness failure for an error from writing target. It omits the random
// name of the temporary file, which would cause a Node patch and an Event for each retry.
func newWriteFailure(target string, err error) error {
	if errno, isErrno := errors.AsType[syscall.Errno](err); isErrno {
		err = errno
	}
	return fmt.Errorf("cannot write %s, so GPU pods cannot start: %w", target, err)
}
