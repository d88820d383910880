package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// device identifies a GPU by its index in Machine.GPUs, or a NIC by its index in Machine.NICs.
type device struct {
	index int
	isNIC bool
}

// treeNode is either a group of devices, which has label and children, or a leaf, which has only device.
type treeNode struct {
	label    string
	children []treeNode
	device   device
}

func (n treeNode) isLeaf() bool { return n.label == "" }

// buildHierarchy infers the PCIe hierarchy from the link classes, because the output of `nvidia-smi topo -m` has no
// PCI addresses. It returns one root for each NUMA node, and one for the NICs that share a NUMA node with no GPU.
func buildHierarchy(machine *topology.Machine) []treeNode {
	devicesByNUMANode := map[int][]device{}
	for gpuIndex, gpu := range machine.GPUs {
		devicesByNUMANode[gpu.NUMANodeID] = append(devicesByNUMANode[gpu.NUMANodeID], device{index: gpuIndex})
	}
	var remoteNICs []treeNode
	for nicIndex := range machine.NICs {
		nic := device{index: nicIndex, isNIC: true}
		nearestGPUIndex := slices.MaxFunc(machine.AllGPUs().List(), func(left, right int) int {
			return cmp.Compare(machine.NICLinks[left][nicIndex], machine.NICLinks[right][nicIndex])
		})
		if machine.NICLinks[nearestGPUIndex][nicIndex] < topology.NODE {
			remoteNICs = append(remoteNICs, treeNode{device: nic})
			continue
		}
		numaNodeID := machine.GPUs[nearestGPUIndex].NUMANodeID
		devicesByNUMANode[numaNodeID] = append(devicesByNUMANode[numaNodeID], nic)
	}

	var roots []treeNode
	for _, numaNodeID := range append(machine.ListNUMANodeIDs(machine.AllGPUs()), topology.UnknownNUMA) {
		if devices := devicesByNUMANode[numaNodeID]; len(devices) > 0 {
			roots = append(roots, treeNode{
				label:    formatNUMANodeLabel(machine, numaNodeID),
				children: buildSubtrees(machine, devices, topology.PHB),
			})
		}
	}
	if len(remoteNICs) > 0 {
		roots = append(roots, treeNode{label: "Far from every GPU (SYS)", children: remoteNICs})
	}
	return roots
}

func formatNUMANodeLabel(machine *topology.Machine, numaNodeID int) string {
	if numaNodeID == topology.UnknownNUMA {
		return "NUMA node unknown"
	}
	if cpus := machine.GetNUMANode(numaNodeID).CPUs; !cpus.IsEmpty() {
		return fmt.Sprintf("NUMA node %d, CPUs %s", numaNodeID, cpus)
	}
	return fmt.Sprintf("NUMA node %d", numaNodeID)
}

// buildSubtrees returns one subtree for each group of devices that are connected at linkClass or closer.
// A group with a single child adds no information, so the child replaces it.
func buildSubtrees(machine *topology.Machine, devices []device, linkClass topology.Link) []treeNode {
	labels := [...]string{
		topology.PHB:   "host bridge (PHB)",
		topology.PXB:   "PCIe switches (PXB)",
		topology.PIX:   "PCIe switch (PIX)",
		topology.Board: "multi-GPU board (PSB)",
	}
	var subtrees []treeNode
	for _, component := range findConnectedComponents(machine, devices, linkClass) {
		if len(component) == 1 {
			subtrees = append(subtrees, treeNode{device: component[0]})
			continue
		}
		children := buildSubtrees(machine, component, linkClass+1)
		if len(children) == 1 {
			subtrees = append(subtrees, children[0])
			continue
		}
		subtrees = append(subtrees, treeNode{label: labels[linkClass], children: children})
	}
	return subtrees
}

// findConnectedComponents partitions devices by PCIe links of linkClass or closer, and preserves their order.
// Connectivity is transitive: `nvidia-smi topo -m` omits the PCIe link class of two GPUs that have an NVLink,
// but a NIC with a link to both shows that they share a switch.
func findConnectedComponents(machine *topology.Machine, devices []device, linkClass topology.Link) [][]device {
	var components [][]device
	for len(devices) > 0 {
		// reachable is also the queue of a breadth-first search, so it grows during the loop.
		reachable := []device{devices[0]}
		for i := 0; i < len(reachable); i++ {
			for _, candidate := range devices {
				isConnected := getPCIeLink(machine, reachable[i], candidate) >= linkClass
				if isConnected && !slices.Contains(reachable, candidate) {
					reachable = append(reachable, candidate)
				}
			}
		}
		var component, remaining []device
		for _, candidate := range devices {
			if slices.Contains(reachable, candidate) {
				component = append(component, candidate)
			} else {
				remaining = append(remaining, candidate)
			}
		}
		components = append(components, component)
		devices = remaining
	}
	return components
}

// getPCIeLink returns the PCIe link class between two devices. Machine has no links between NICs, so those are SYS.
func getPCIeLink(machine *topology.Machine, first, second device) topology.Link {
	switch {
	case first.isNIC && second.isNIC:
		return topology.SYS
	case first.isNIC:
		return machine.NICLinks[second.index][first.index]
	case second.isNIC:
		return machine.NICLinks[first.index][second.index]
	}
	return machine.Paths[first.index][second.index].PCIe
}
