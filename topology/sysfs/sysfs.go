// Package sysfs reads CPUs, NUMA nodes, PCI locations and RDMA NICs from an fs.FS that is rooted at /sys.
package sysfs

import (
	"io/fs"
	"strings"

	"k8s.io/utils/cpuset"
)

// readAttribute returns the trimmed content of the file at path.
// It returns "" if the file is unreadable, because most sysfs attributes are optional.
func readAttribute(sysFS fs.FS, path string) string {
	data, _ := fs.ReadFile(sysFS, path)
	return strings.TrimSpace(string(data))
}

// readIDList returns the CPU or NUMA node IDs in the file at path. The set is empty if the file is missing or invalid.
func readIDList(sysFS fs.FS, path string) cpuset.CPUSet {
	ids, _ := cpuset.Parse(readAttribute(sysFS, path))
	return ids
}

func isSymlink(sysFS fs.FS, path string) bool {
	_, err := fs.ReadLink(sysFS, path)
	return err == nil
}
