package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is a mounted cgroup hierarchy.
type hierarchy struct {
	mountPoint     string
	filesystemType string
	// options are the mount options that select a cgroup v1 hierarchy, such as "cpu,cpuacct". They are empty on v2.
	options string
}

// isUnified reports whether h is the single hierarchy of a cgroup v2 host. It is false for the
// cgroup2 mount of a hybrid host.
func (h hierarchy) isUnified() bool { return h.mountPoint == cgroupRoot }

// listHierarchies returns the hierarchies under cgroupRoot in the mount namespace of the calling thread.
func listHierarchies() ([]hierarchy, error) {
	mounts, err := os.ReadFile("/proc/thread-self/mounts")
	if err != nil {
		return nil, err
	}
	var hierarchies []hierarchy
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		mount := hierarchy{mountPoint: fields[1], filesystemType: fields[2]}
		if !strings.HasPrefix(mount.filesystemType, "cgroup") || !strings.HasPrefix(mount.mountPoint, cgroupRoot) {
			continue
		}
		hasSameMountPoint := func(other hierarchy) bool { return other.mountPoint == mount.mountPoint }
		if slices.ContainsFunc(hierarchies, hasSameMountPoint) {
			continue
		}
		if mount.filesystemType != "cgroup2" {
			mount.options = strings.Join(slices.DeleteFunc(strings.Split(fields[3], ","), isIgnoredMountOption), ",")
		}
		hierarchies = append(hierarchies, mount)
	}
	return hierarchies, nil
}

// isIgnoredMountOption reports whether option is omitted when a cgroup v1 hierarchy is mounted in the sandbox.
func isIgnoredMountOption(option string) bool {
	genericOptions := []string{"rw", "ro", "relatime", "nosuid", "nodev", "noexec", "seclabel"}
	return slices.Contains(genericOptions, option) || strings.HasPrefix(option, "release_agent")
}

// findParentCgroup returns the directory in which to create the sandbox's cgroup. It is the calling process's
// cgroup, so that its limits apply to the sandbox. On cgroup v2, a cgroup with processes cannot enable controllers
// for its children, so it is the nearest ancestor that has kubelet's controllers enabled, or else the root.
func (h hierarchy) findParentCgroup() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	directory := h.mountPoint
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // ID:controllers:path
		firstController, _, _ := strings.Cut(fields[1], ",")
		if !slices.Contains(strings.Split(h.options, ","), firstController) {
			continue
		}
		// In a container the path may not exist, because the root of the mount is the container's cgroup.
		path := filepath.Join(h.mountPoint, fields[2])
		if _, err := os.Stat(path); err == nil {
			directory = path
		}
	}
	for h.isUnified() && directory != h.mountPoint && len(listDisabledControllers(directory)) > 0 {
		directory = filepath.Dir(directory)
	}
	return directory, nil
}

// listDisabledControllers returns the available cgroup v2 controllers that kubelet needs and that
// are missing from the cgroup.subtree_control of directory.
func listDisabledControllers(directory string) []string {
	enabled, _ := os.ReadFile(filepath.Join(directory, "cgroup.subtree_control"))
	available, _ := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers"))
	return slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids", "hugetlb"}, func(controller string) bool {
		return slices.Contains(strings.Fields(string(enabled)), controller) ||
			!slices.Contains(strings.Fields(string(available)), controller)
	})
}
