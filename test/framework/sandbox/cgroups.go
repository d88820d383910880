package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// cgroupsVariable passes the directories of the sandbox's cgroups to the init stage, one per line.
	cgroupsVariable = "SANDBOX_CGROUPS"

	removalAttemptCount  = 100
	removalRetryInterval = 100 * time.Millisecond
)

// sandboxCgroups records the changes that create makes on the host, so that remove can revert them.
type sandboxCgroups struct {
	directories []string
	// enabledControllers were added to the cgroup.subtree_control of the cgroup v2 root.
	enabledControllers []string
}

// create creates the sandbox's cgroup in every hierarchy. It records each change before attempting it,
// so that remove also reverts a partial failure.
func (c *sandboxCgroups) create() error {
	hierarchies, err := listHierarchies()
	if err != nil {
		return err
	}
	for _, hierarchy := range hierarchies {
		parent, err := hierarchy.findParentCgroup()
		if err != nil {
			return err
		}
		if hierarchy.isUnified() {
			c.enabledControllers = listDisabledControllers(parent)
			if err := enableControllers(parent, c.enabledControllers); err != nil {
				return err
			}
		}
		directory := filepath.Join(parent, "gpu-affinity-test-"+filepath.Base(GetDirectory()))
		c.directories = append(c.directories, directory)
		if err := createCgroupDirectory(directory); err != nil {
			return err
		}
	}
	return os.Setenv(cgroupsVariable, strings.Join(c.directories, "\n"))
}

// remove reverts create. It continues after a failure, to leave as little as possible on the host.
func (c *sandboxCgroups) remove() error {
	var errs []error
	for _, directory := range c.directories {
		errs = append(errs, removeCgroupTree(directory))
	}
	for _, controller := range c.enabledControllers {
		_ = writeSubtreeControl(cgroupRoot, "-"+controller) // fails if another cgroup has started to use it
	}
	return errors.Join(errs...)
}

// CreateCgroup creates a child of the sandbox's root cgroup in every hierarchy.
func CreateCgroup(name string) error {
	hierarchies, err := listHierarchies()
	if err != nil {
		return err
	}
	for _, hierarchy := range hierarchies {
		if err := createCgroupDirectory(filepath.Join(hierarchy.mountPoint, name)); err != nil {
			return err
		}
	}
	return nil
}

func createCgroupDirectory(directory string) error {
	if err := os.Mkdir(directory, 0o755); err != nil {
		return err
	}
	parent := filepath.Dir(directory)
	if _, err := os.Stat(filepath.Join(parent, "cgroup.controllers")); err == nil {
		return nil // cgroup v2
	}
	// A process cannot join a cgroup v1 cpuset whose cpuset.cpus or cpuset.mems is empty.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(parent, name))
		if err != nil {
			continue // the hierarchy has no cpuset controller
		}
		if err := os.WriteFile(filepath.Join(directory, name), value, 0); err != nil {
			return err
		}
	}
	return nil
}

func enableControllers(directory string, controllers []string) error {
	for _, controller := range controllers {
		if err := writeSubtreeControl(directory, "+"+controller); err != nil {
			return fmt.Errorf("enabling the %s controller: %w", controller, err)
		}
	}
	return nil
}

func writeSubtreeControl(directory, value string) error {
	return os.WriteFile(filepath.Join(directory, "cgroup.subtree_control"), []byte(value), 0)
}

// removeCgroupTree removes a cgroup and its descendants. It retries because rmdir(2) fails
// with EBUSY until the killed processes of a cgroup have finished exiting.
func removeCgroupTree(root string) error {
	var err error
	for range removalAttemptCount {
		err = removeDirectories(root)
		if err == nil {
			return nil
		}
		time.Sleep(removalRetryInterval)
	}
	return err
}

// removeDirectories removes root and its subdirectories, children first, and continues after a failure.
// A missing root is not an error.
func removeDirectories(root string) error {
	var directories []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			directories = append(directories, path)
		}
		return nil
	})
	var errs []error
	for _, directory := range slices.Backward(directories) {
		errs = append(errs, os.Remove(directory))
	}
	return errors.Join(errs...)
}

// enterCgroups joins the sandbox's cgroups, makes them the roots of a new cgroup namespace, and mounts that namespace.
func enterCgroups() error {
	hierarchies, err := listHierarchies()
	if err != nil {
		return err
	}
	for directory := range strings.SplitSeq(os.Getenv(cgroupsVariable), "\n") {
		if err := joinCgroup(directory); err != nil {
			return err
		}
	}
	if err := syscall.Unshare(syscall.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("creating a cgroup namespace: %w", err)
	}
	if err := syscall.Unmount("/sys", syscall.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /sys: %w", err)
	}
	if err := Mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	if len(hierarchies) == 1 && hierarchies[0].isUnified() {
		return setUpUnifiedHierarchy()
	}
	return mountHierarchies(hierarchies)
}

// setUpUnifiedHierarchy mounts cgroup v2 and enables kubelet's controllers. It first moves this process
// to a leaf, because a cgroup with processes cannot enable controllers for its children.
func setUpUnifiedHierarchy() error {
	if err := Mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "daemons")
	if err := createCgroupDirectory(leaf); err != nil {
		return err
	}
	if err := joinCgroup(leaf); err != nil {
		return err
	}
	return enableControllers(cgroupRoot, listDisabledControllers(cgroupRoot))
}

// mountHierarchies mounts the hierarchies of a cgroup v1 or hybrid host.
func mountHierarchies(hierarchies []hierarchy) error {
	if err := Mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, hierarchy := range hierarchies {
		if err := os.Mkdir(hierarchy.mountPoint, 0o755); err != nil {
			return err
		}
		err := Mount(hierarchy.filesystemType, hierarchy.mountPoint, hierarchy.filesystemType, 0, hierarchy.options)
		if err != nil {
			return err
		}
	}
	return nil
}

// joinCgroup moves the calling process into the cgroup at directory.
func joinCgroup(directory string) error {
	return os.WriteFile(filepath.Join(directory, "cgroup.procs"), []byte("0"), 0)
}
