// Package smi parses the output of `nvidia-smi topo -m`, including copies from terminals, logs and chat tools.
//
// Those programs change whitespace, so cells are identified by their content instead of their
// alignment. The matrix must match its header and be symmetric. Otherwise, Parse returns an
// error with the line number.
package smi

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

var (
	gpuLabelPattern = regexp.MustCompile(`^GPU\d+$`)
	// secondHeaderCellPattern matches the cell after GPU0 in a header: "CPU" or a device name.
	// It distinguishes a header from a sentence that starts with "GPU0".
	secondHeaderCellPattern = regexp.MustCompile(`^(?:CPU|[A-Za-z][\w.:-]*\d)`)
	// localityHeaderPattern matches the header after the device names. It has one group per localityColumn.
	localityHeaderPattern = regexp.MustCompile(`(?i)^(CPU ?Affinity)? ?(NUMA ?Affinity)? ?(GPU ?NUMA ?ID)?$`)
)

// matrixRow is the line of one device.
type matrixRow struct {
	inputLine
	// links contains the link classes of the cells that follow the label.
	links []topology.Link
}

// Parse returns the machine that text describes. Text before and after the matrix is ignored, except the NIC legend.
func Parse(text string) (*topology.Machine, error) {
	lines := tokenizeLines(text)
	headerIndex, err := findHeaderIndex(lines)
	if err != nil {
		return nil, err
	}
	header := lines[headerIndex]
	rows, err := parseRows(lines[headerIndex+1:])
	if err != nil {
		return nil, err
	}
	trailingLines := lines[headerIndex+1+len(rows):]
	if err := checkTrailingLines(trailingLines); err != nil {
		return nil, err
	}
	gpuCount, err := countGPURows(header, rows)
	if err != nil {
		return nil, err
	}
	columns, err := parseHeader(header, rows)
	if err != nil {
		return nil, err
	}
	if err := checkLinks(rows, gpuCount); err != nil {
		return nil, err
	}
	gpus, err := parseGPUs(rows[:gpuCount], columns)
	if err != nil {
		return nil, err
	}
	nics, err := parseNICs(rows[gpuCount:], trailingLines)
	if err != nil {
		return nil, err
	}
	return buildMachine(gpus, nics, rows), nil
}

func findHeaderIndex(lines []inputLine) (int, error) {
	if headerIndex := slices.IndexFunc(lines, isHeader); headerIndex >= 0 {
		return headerIndex, nil
	}
	if rowIndex := slices.IndexFunc(lines, isGPURow); rowIndex >= 0 {
		return 0, lines[rowIndex].formatError("the header line (GPU0 GPU1 ... CPU Affinity) is missing above this row")
	}
	return 0, errors.New(
		"no GPU matrix found: expected the output of `nvidia-smi topo -m`, whose header starts with GPU0")
}

func isHeader(line inputLine) bool {
	if !strings.HasPrefix(line.label(), "GPU0") || strings.HasSuffix(line.label(), ":") || isRow(line) {
		return false
	}
	return len(line.cells) == 1 || secondHeaderCellPattern.MatchString(line.cells[1].text)
}

func hasGPULabel(line inputLine) bool { return gpuLabelPattern.MatchString(line.label()) }

func isGPURow(line inputLine) bool { return isRow(line) && hasGPULabel(line) }

// isRow reports whether line starts with a device name that is followed by a link class.
func isRow(line inputLine) bool {
	if len(line.cells) < 2 || !topology.IsDeviceName(line.label()) {
		return false
	}
	_, isFirstCellLink := topology.ParseLink(line.label())
	_, isSecondCellLink := topology.ParseLink(line.cells[1].text)
	return isSecondCellLink && !isFirstCellLink
}

// parseRows parses the consecutive matrix rows at the start of lines. It includes
// a line with a GPU label and no valid link, so that checkLinks reports that line.
func parseRows(lines []inputLine) ([]matrixRow, error) {
	var rows []matrixRow
	for i, line := range lines {
		isSecondHeader := i > 0 && isHeader(line)
		if isSecondHeader || (!isRow(line) && !hasGPULabel(line)) {
			break
		}
		if len(rows) == topology.MaxGPUCount+topology.MaxNICCount {
			return nil, line.formatError("more than %d GPUs and %d NICs", topology.MaxGPUCount, topology.MaxNICCount)
		}
		rows = append(rows, parseRow(line))
	}
	return rows, nil
}

func parseRow(line inputLine) matrixRow {
	row := matrixRow{inputLine: line}
	for _, linkCell := range line.cells[1:] {
		link, ok := topology.ParseLink(linkCell.text)
		if !ok {
			break
		}
		row.links = append(row.links, link)
	}
	return row
}

// checkTrailingLines rejects a header or a row in the lines that follow the matrix.
func checkTrailingLines(lines []inputLine) error {
	if headerIndex := slices.IndexFunc(lines, isHeader); headerIndex >= 0 {
		return lines[headerIndex].formatError("found a second matrix: the input must describe one machine")
	}
	if rowIndex := slices.IndexFunc(lines, isRow); rowIndex >= 0 {
		return lines[0].formatError("%.40q interrupts the matrix, which continues at line %d: check for a wrapped line",
			lines[0].joinCells(" "), lines[rowIndex].number)
	}
	return nil
}

// countGPURows returns the number of GPU rows. It checks that all labels are
// unique, and that the GPU rows precede the NIC rows and are numbered from 0.
func countGPURows(header inputLine, rows []matrixRow) (int, error) {
	gpuCount := 0
	for i, row := range rows {
		if slices.ContainsFunc(rows[:i], func(other matrixRow) bool { return other.label() == row.label() }) {
			return 0, row.formatError("duplicate row for %s", row.label())
		}
		if !hasGPULabel(row.inputLine) {
			continue
		}
		if expectedLabel := "GPU" + strconv.Itoa(gpuCount); row.label() != expectedLabel || i != gpuCount {
			return 0, row.formatError("found row %s, expected row %s: a row is missing or out of order",
				row.label(), expectedLabel)
		}
		if gpuCount == topology.MaxGPUCount {
			return 0, row.formatError("more than %d GPUs", topology.MaxGPUCount)
		}
		gpuCount++
	}
	if gpuCount == 0 {
		return 0, header.formatError("no GPU rows follow the header")
	}
	return gpuCount, nil
}

// parseHeader checks that header lists exactly the labels of rows, and returns the locality columns that
// follow them. It ignores whitespace, because nvidia-smi prints no separator after a long label.
func parseHeader(header inputLine, rows []matrixRow) ([]localityColumn, error) {
	remaining := header.joinCells("")
	for _, row := range rows {
		if !strings.HasPrefix(remaining, row.label()) {
			return nil, row.formatError(
				"%s has a row but no column at the same index in the header (line %d): "+
					"columns were removed or reordered",
				row.label(), header.number)
		}
		remaining = remaining[len(row.label()):]
	}
	match := localityHeaderPattern.FindStringSubmatch(remaining)
	if match == nil {
		return nil, header.formatError(
			"after %s the header continues with %.30q, which has no row: rows are missing, or the header is truncated",
			rows[len(rows)-1].label(), remaining)
	}
	var columns []localityColumn
	for i, title := range match[1:] {
		if title != "" {
			columns = append(columns, localityColumn(i))
		}
	}
	return columns, nil
}

// checkLinks checks that the link matrix is square and symmetric, that
// X is on the diagonal only, and that only the first gpuCount rows have NVLinks.
func checkLinks(rows []matrixRow, gpuCount int) error {
	for rowIndex, row := range rows {
		if err := row.checkLinkCount(len(rows)); err != nil {
			return err
		}
		for peerIndex, link := range row.links {
			peer := rows[peerIndex]
			switch {
			case (link == topology.Self) != (rowIndex == peerIndex):
				return row.formatError("%s to %s is %s, but X is required on the diagonal and invalid elsewhere",
					row.label(), peer.label(), link)
			case peerIndex < rowIndex && link != peer.links[rowIndex]:
				return row.formatError("%s to %s is %s, but line %d has %s for the reverse direction",
					row.label(), peer.label(), link, peer.number, peer.links[rowIndex])
			case rowIndex >= gpuCount && link.NVLinkCount() > 0:
				return row.formatError("%s is not a GPU, so it cannot have %s", row.label(), link)
			}
		}
	}
	return nil
}

func (r matrixRow) checkLinkCount(expectedCount int) error {
	linkCount := len(r.links)
	if linkCount == expectedCount {
		return nil
	}
	if nextCellIndex := 1 + linkCount; linkCount < expectedCount && nextCellIndex < len(r.cells) {
		return r.formatError("%s has %d links for %d columns: %.20q is not X, SYS, NODE, PHB, PXB, PIX or NV<n>",
			r.label(), linkCount, expectedCount, r.cells[nextCellIndex].text)
	}
	return r.formatError("%s has %d links for %d columns", r.label(), linkCount, expectedCount)
}

// parseNICs returns one NIC for each of nicRows. Its name is the row's label,
// unless legendLines has an entry for that label, such as "NIC0: mlx5_0".
func parseNICs(nicRows []matrixRow, legendLines []inputLine) ([]topology.NIC, error) {
	var nics []topology.NIC
	for _, row := range nicRows {
		nic := topology.NIC{Name: row.label()}
		legendLabel := row.label() + ":"
		for _, line := range legendLines {
			if len(line.cells) != 2 || line.label() != legendLabel {
				continue
			}
			nic.Name = line.cells[1].text
			if !topology.IsDeviceName(nic.Name) {
				return nil, line.formatError("invalid NIC name %.40q", nic.Name)
			}
		}
		if slices.Contains(nics, nic) {
			return nil, row.formatError("duplicate NIC name %s in the legend", nic.Name)
		}
		nics = append(nics, nic)
	}
	return nics, nil
}

func buildMachine(gpus []topology.GPU, nics []topology.NIC, rows []matrixRow) *topology.Machine {
	machine := topology.New("nvidia-smi", gpus, nics)
	machine.Simulated = true
	machine.InferNUMANodes()
	for gpuIndex, row := range rows[:len(gpus)] {
		for peerIndex := range gpuIndex {
			machine.SetPath(gpuIndex, peerIndex, machine.InferPath(gpuIndex, peerIndex, row.links[peerIndex]))
		}
		copy(machine.NICLinks[gpuIndex], row.links[len(gpus):])
	}
	return machine
}
