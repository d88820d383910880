// Package render formats a machine's topology as a text tree for a terminal.
package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Options controls the title, the device markers and the color of a topology tree.
type Options struct {
	// IsSimulated adds a note to the title that the machine was loaded from a description and not discovered.
	IsSimulated bool
	// UseColor adds ANSI escape sequences. Every marker is also text, so output without color has the same information.
	UseColor     bool
	SelectedGPUs topology.GPUSet
	SelectedNICs []string
	// AllocatedGPUs are the GPUs that other containers use.
	AllocatedGPUs topology.GPUSet
}

// FormatTree returns the machine's NUMA nodes, PCIe switches, GPUs, NICs and NVLinks as a tree.
func FormatTree(machine *topology.Machine, options Options) string {
	renderer := treeRenderer{machine: machine, options: options}
	lines := []string{renderer.formatTitle(), renderer.formatDeviceSummary()}
	lines = append(lines, renderer.formatRows(renderer.buildRows())...)
	lines = append(lines, "", renderer.colorize(styleFaint, renderer.formatLegend()))
	return strings.Join(lines, "\n") + "\n"
}

// textStyle is the parameter of an ANSI SGR (Select Graphic Rendition) escape sequence.
type textStyle string

const (
	stylePlain  textStyle = ""
	styleBold   textStyle = "1"
	styleFaint  textStyle = "2"
	styleGreen  textStyle = "1;32"
	styleRed    textStyle = "31"
	styleYellow textStyle = "33"
)

const (
	markerSelected  = "◀ chosen"
	markerAllocated = "· busy"
	markerUnhealthy = "✗ unhealthy"
)

type treeRenderer struct {
	machine *topology.Machine
	options Options
}

// treeRow is one line of the tree. Only rows with isDevice have the marker and detail columns.
type treeRow struct {
	// prefix is the indentation and the box-drawing characters before name.
	prefix   string
	name     string
	style    textStyle
	isDevice bool
	marker   string
	detail   string
}

func (r treeRow) getNameWidth() int { return utf8.RuneCountInString(r.prefix + r.name) }

func (r treeRow) getMarkerWidth() int { return utf8.RuneCountInString(r.marker) }

func (r treeRenderer) colorize(style textStyle, text string) string {
	if !r.options.UseColor || style == stylePlain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

func (r treeRenderer) formatTitle() string {
	name := r.machine.Name
	if !r.options.IsSimulated {
		return r.colorize(styleBold, name)
	}
	// JSON that was saved from discovered hardware has the name of the local machine, which would be misleading here.
	if !r.machine.Simulated || name == "" {
		name = "saved machine"
	}
	return r.colorize(styleBold, name) + r.colorize(styleYellow, " (a description, not detected hardware)")
}

// formatDeviceSummary returns the number of GPUs of each model and the number of NICs.
func (r treeRenderer) formatDeviceSummary() string {
	var parts []string
	remaining := r.machine.AllGPUs()
	for remaining != 0 {
		model := formatModel(r.machine.GPUs[remaining.Lowest()])
		sameModel := r.machine.FilterGPUs(func(gpu topology.GPU) bool { return formatModel(gpu) == model })
		parts = append(parts, fmt.Sprintf("%d × %s", sameModel.Len(), model))
		remaining &^= sameModel
	}
	if len(r.machine.NICs) > 0 {
		parts = append(parts, fmt.Sprintf("%d × RDMA NIC", len(r.machine.NICs)))
	}
	return strings.Join(parts, ", ")
}

func (r treeRenderer) formatLegend() string {
	for gpuIndex := range r.machine.GPUs {
		if r.machine.GetNVLinkPeers(gpuIndex) != 0 {
			return "NV<n> → list: n NVLinks to each of those GPUs. Other pairs use PCIe."
		}
	}
	return "No NVLink: all GPU traffic uses PCIe."
}

// formatRows returns one line for each row, with the marker and detail columns aligned.
func (r treeRenderer) formatRows(rows []treeRow) []string {
	var nameWidth, markerWidth int
	for _, row := range rows {
		if row.isDevice {
			nameWidth = max(nameWidth, row.getNameWidth())
			markerWidth = max(markerWidth, row.getMarkerWidth())
		}
	}
	var lines []string
	for _, row := range rows {
		line := r.colorize(styleFaint, row.prefix) + r.colorize(row.style, row.name)
		if row.isDevice {
			line += strings.Repeat(" ", nameWidth-row.getNameWidth()+1) + r.colorize(row.style, row.marker)
			line += strings.Repeat(" ", markerWidth-row.getMarkerWidth()+1) + row.detail
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return lines
}

// buildRows returns the rows of the whole tree, with an empty row before each root.
func (r treeRenderer) buildRows() []treeRow {
	var rows []treeRow
	for _, root := range buildHierarchy(r.machine) {
		rows = append(rows, treeRow{})
		rows = append(rows, r.buildSubtreeRows(root, "", "")...)
	}
	return rows
}

// buildSubtreeRows returns the row of node, which starts with prefix, and the rows of its descendants,
// which start with childPrefix.
func (r treeRenderer) buildSubtreeRows(node treeNode, prefix, childPrefix string) []treeRow {
	row := treeRow{name: node.label}
	switch {
	case node.isLeaf() && node.device.isNIC:
		row = r.buildNICRow(node.device.index)
	case node.isLeaf():
		row = r.buildGPURow(node.device.index)
	case prefix == "":
		row.style = styleBold
	}
	row.prefix = prefix
	rows := []treeRow{row}
	for i, child := range node.children {
		if i < len(node.children)-1 {
			rows = append(rows, r.buildSubtreeRows(child, childPrefix+"├─ ", childPrefix+"│  ")...)
		} else {
			rows = append(rows, r.buildSubtreeRows(child, childPrefix+"└─ ", childPrefix+"   ")...)
		}
	}
	return rows
}

func (r treeRenderer) buildNICRow(nicIndex int) treeRow {
	row := treeRow{name: r.machine.NICs[nicIndex].Name, isDevice: true, detail: r.colorize(styleFaint, "NIC")}
	if slices.Contains(r.options.SelectedNICs, row.name) {
		row.style = styleGreen
		row.marker = markerSelected
	}
	return row
}

func (r treeRenderer) buildGPURow(gpuIndex int) treeRow {
	gpu := r.machine.GPUs[gpuIndex]
	model := formatModel(gpu)
	var details []string
	// The device summary identifies the model only if all GPUs have the same one.
	if slices.ContainsFunc(r.machine.GPUs, func(other topology.GPU) bool { return formatModel(other) != model }) {
		details = append(details, model)
	}
	details = append(details, describePeers(r.machine, gpuIndex)...)

	row := treeRow{name: fmt.Sprintf("GPU%d", gpuIndex), isDevice: true}
	switch {
	case gpu.Fault != "":
		row.style = styleRed
		row.marker = markerUnhealthy
		details = append(details, r.colorize(styleRed, gpu.Fault))
	case r.options.SelectedGPUs.Has(gpuIndex):
		row.style = styleGreen
		row.marker = markerSelected
	case r.options.AllocatedGPUs.Has(gpuIndex):
		row.style = styleYellow
		row.marker = markerAllocated
	}
	row.detail = strings.Join(details, "  ")
	return row
}

// formatModel returns the GPU's model name and, if it is known, its memory size.
func formatModel(gpu topology.GPU) string {
	model := cmp.Or(gpu.Model, "GPU")
	if gpu.MemoryMiB > 0 {
		model += fmt.Sprintf(" (%d MiB)", gpu.MemoryMiB)
	}
	return model
}

// describePeers lists a GPU's NVLink peers by descending link count, then the GPUs without peer-to-peer access to it.
func describePeers(machine *topology.Machine, gpuIndex int) []string {
	peersByLinkCount := map[int][]int{}
	var peersWithoutP2P []int
	for peerIndex, path := range machine.Paths[gpuIndex] {
		if path.NVLinkCount > 0 {
			peersByLinkCount[path.NVLinkCount] = append(peersByLinkCount[path.NVLinkCount], peerIndex)
		} else if path.NoP2P {
			peersWithoutP2P = append(peersWithoutP2P, peerIndex)
		}
	}
	// cpuset.CPUSet is used only for its range format, such as "0-2,5".
	var descriptions []string
	for _, linkCount := range slices.Backward(slices.Sorted(maps.Keys(peersByLinkCount))) {
		peers := cpuset.New(peersByLinkCount[linkCount]...)
		descriptions = append(descriptions, fmt.Sprintf("%s → %s", topology.NV(linkCount), peers))
	}
	if len(peersWithoutP2P) > 0 {
		descriptions = append(descriptions, "no peer-to-peer with "+cpuset.New(peersWithoutP2P...).String())
	}
	return descriptions
}
