// Package ocihook supports the commands that an OCI runtime runs as container hooks.
package ocihook

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/cgroups"
)

const cgroupMountPoint = "/sys/fs/cgroup"

// FindContainerCgroup returns the cgroup v2 directory of a container. ociState is the container state JSON that the
// runtime writes to a hook's standard input, and procDirectory is the mount point of procfs.
func FindContainerCgroup(ociState io.Reader, procDirectory string) (string, error) {
	var state struct {
		PID int `json:"pid"`
	}
	if err := json.NewDecoder(ociState).Decode(&state); err != nil {
		return "", fmt.Errorf("decode OCI container state: %w", err)
	}
	pathsByController, err := cgroups.ParseCgroupFile(filepath.Join(procDirectory, strconv.Itoa(state.PID), "cgroup"))
	if err != nil {
		return "", fmt.Errorf("read the cgroup of process %d: %w", state.PID, err)
	}
	// The cgroup v2 entry has an empty controller name. Any other entry belongs to a cgroup v1 hierarchy.
	cgroupPath := pathsByController[""]
	if cgroupPath == "" || len(pathsByController) > 1 {
		return "", fmt.Errorf("process %d is not in the unified cgroup v2 hierarchy", state.PID)
	}
	// A GPU memory limit on the root cgroup would apply to every process on the node.
	if cgroupPath == "/" {
		return "", fmt.Errorf("process %d is in the root cgroup, not in a container's cgroup", state.PID)
	}
	return filepath.Join(cgroupMountPoint, cgroupPath), nil
}
