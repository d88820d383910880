package agent

import (
	"fmt"
	"io"
	"os"

	"github.com/google/renameio/v2"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// installMemoryLimitHook copies the agent's executable to the host if sharing is enforced,
// because OCI hooks run in the host's mount namespace.
func (a *agent) installMemoryLimitHook() error {
	if a.Allocation.Sharing != apis.SharingEnforced {
		return nil
	}
	if err := copyExecutable(hookExecutablePath); err != nil {
		return fmt.Errorf("installing the OCI hook for GPU memory limits at %s: %w", hookExecutablePath, err)
	}
	return nil
}

// copyExecutable atomically replaces destinationPath with the executable of this process.
func copyExecutable(destinationPath string) error {
	executable, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer executable.Close()
	pendingFile, err := renameio.NewPendingFile(destinationPath, renameio.WithPermissions(0o755))
	if err != nil {
		return err
	}
	defer pendingFile.Cleanup() //nolint:errcheck // A failure only leaves a temporary file.
	if _, err := io.Copy(pendingFile, executable); err != nil {
		return err
	}
	return pendingFile.CloseAtomicallyReplace()
}
