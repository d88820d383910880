package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

var memTotalPattern = regexp.MustCompile(`MemTotal:\s*(\d+) kB`)

// ReadCPUTopology returns the online CPUs, grouped by core, L3 cache and NUMA node.
func ReadCPUTopology(sysFS fs.FS) (topology.CPUTopology, error) {
	onlineCPUs := readIDList(sysFS, "devices/system/cpu/online")
	if onlineCPUs.IsEmpty() {
		return topology.CPUTopology{}, errors.New(
			"sysfs lists no CPU in devices/system/cpu/online: check that /sys is mounted")
	}
	cpuTopology := topology.CPUTopology{NUMANodes: readNUMANodes(sysFS, onlineCPUs)}
	// Each CPU of a core or cache lists the whole group, so a group is added only for its lowest CPU ID.
	for _, cpuID := range onlineCPUs.List() {
		directory := fmt.Sprintf("devices/system/cpu/cpu%d/", cpuID)
		coreCPUs := readIDList(sysFS, directory+"topology/thread_siblings_list").Intersection(onlineCPUs)
		if !coreCPUs.Contains(cpuID) {
			coreCPUs = cpuset.New(cpuID)
		}
		if isLowestCPU(coreCPUs, cpuID) {
			cpuTopology.Cores = append(cpuTopology.Cores, topology.CPUs{CPUSet: coreCPUs})
		}
		cacheCPUs := readIDList(sysFS, directory+"cache/index3/shared_cpu_list").Intersection(onlineCPUs)
		if isLowestCPU(cacheCPUs, cpuID) {
			cpuTopology.Caches = append(cpuTopology.Caches, topology.CPUs{CPUSet: cacheCPUs})
		}
	}
	return cpuTopology, nil
}

func isLowestCPU(cpus cpuset.CPUSet, cpuID int) bool {
	return cpus.Contains(cpuID) && cpus.List()[0] == cpuID
}

// readNUMANodes returns the NUMA nodes that have online CPUs, which excludes the nodes of GPU and CXL memory.
// For a kernel without NUMA support, it returns one node 0 that has all of onlineCPUs.
func readNUMANodes(sysFS fs.FS, onlineCPUs cpuset.CPUSet) []topology.NUMANode {
	var nodes []topology.NUMANode
	// A node's "distance" file has one column for every online node, including the excluded ones.
	var columnIndexes []int
	for columnIndex, nodeID := range readIDList(sysFS, "devices/system/node/online").List() {
		cpus := readIDList(sysFS, getNodeAttributePath(nodeID, "cpulist")).Intersection(onlineCPUs)
		if cpus.IsEmpty() {
			continue
		}
		nodes = append(nodes, topology.NUMANode{
			ID:        nodeID,
			CPUs:      topology.CPUs{CPUSet: cpus},
			MemoryMiB: readNodeMemoryMiB(sysFS, nodeID),
		})
		columnIndexes = append(columnIndexes, columnIndex)
	}
	if len(nodes) == 0 {
		return []topology.NUMANode{{CPUs: topology.CPUs{CPUSet: onlineCPUs}}}
	}
	for i := range nodes {
		nodes[i].Distances = readNodeDistances(sysFS, nodes[i].ID, columnIndexes)
	}
	return nodes
}

func getNodeAttributePath(nodeID int, attribute string) string {
	return fmt.Sprintf("devices/system/node/node%d/%s", nodeID, attribute)
}

// readNodeMemoryMiB returns the MemTotal of a NUMA node, or 0 if it is not reported.
func readNodeMemoryMiB(sysFS fs.FS, nodeID int) int {
	match := memTotalPattern.FindStringSubmatch(readAttribute(sysFS, getNodeAttributePath(nodeID, "meminfo")))
	if match == nil {
		return 0
	}
	memoryKiB, _ := strconv.Atoi(match[1])
	return memoryKiB >> 10
}

// readNodeDistances returns the values at columnIndexes in the "distance" file of a NUMA node.
func readNodeDistances(sysFS fs.FS, nodeID int, columnIndexes []int) []int {
	var distances []int
	columns := strings.Fields(readAttribute(sysFS, getNodeAttributePath(nodeID, "distance")))
	for _, columnIndex := range columnIndexes {
		if columnIndex < len(columns) {
			distance, _ := strconv.Atoi(columns[columnIndex])
			distances = append(distances, distance)
		}
	}
	return distances
}
