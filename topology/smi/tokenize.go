package smi

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const tabWidth = 8

var (
	// colorCodePattern matches an ANSI SGR sequence whose ESC byte is present, escaped, substituted or missing.
	colorCodePattern = regexp.MustCompile(`(?:\x1b|\x{FFFD}|\x{241B}|\^\[|\\e|\\033|\\x1[bB]|\\u001[bB])?\[[0-9;]*m`)
	// linePrefixPattern matches the prefixes that logs, emails and comments add to a line:
	// "[rank0]:", a timestamp, "0: ", ">", "#", "//", or a bug report heading such as "GPU Topology:".
	linePrefixPattern = regexp.MustCompile(
		`^(?:\s*(?:\[[^\]]*\]:?|\d{4}-\d\d-\d\d[T ][\d:.,]+Z?|\d+:\s|[>#]|//|\w+ Topology:))+`)
	// tableBorderPattern matches a cell of a horizontal table border, such as "---" in Markdown.
	tableBorderPattern = regexp.MustCompile(`^[-:=+]+$`)
)

// inputLine is a tokenized line of the input. It has at least one cell.
type inputLine struct {
	number int
	cells  []cell
}

// cell is one token of a line.
type cell struct {
	text string
	// startColumn is the zero-based display column of the first character, with tabs expanded.
	startColumn int
}

// formatError is like fmt.Errorf, but prefixes the message with the line number.
func (l inputLine) formatError(format string, args ...any) error {
	return fmt.Errorf("line %d: %w", l.number, fmt.Errorf(format, args...))
}

// label returns the first cell, which in a matrix row is the device name.
func (l inputLine) label() string { return l.cells[0].text }

func (l inputLine) joinCells(separator string) string {
	texts := make([]string, len(l.cells))
	for i := range l.cells {
		texts[i] = l.cells[i].text
	}
	return strings.Join(texts, separator)
}

// tokenizeLines splits text into lines of cells. It removes Markdown formatting,
// color codes and line prefixes, and omits blank lines and table borders.
func tokenizeLines(text string) []inputLine {
	normalizer := strings.NewReplacer("\r\n", "\n", "\r", "\n", `\_`, "_", "–", "-", "−", "-", "**", "")
	var lines []inputLine
	for i, lineText := range strings.Split(normalizer.Replace(text), "\n") {
		if strings.Contains(lineText, "[") {
			lineText = colorCodePattern.ReplaceAllString(lineText, "")
		}
		cells := splitCells(strings.TrimPrefix(lineText, linePrefixPattern.FindString(lineText)))
		if len(cells) > 0 && !tableBorderPattern.MatchString(cells[0].text) {
			lines = append(lines, inputLine{number: i + 1, cells: cells})
		}
	}
	return lines
}

func splitCells(lineText string) []cell {
	var cells []cell
	var column, startColumn, startOffset int
	isInCell := false
	// The appended space terminates the last cell.
	for offset, char := range lineText + " " {
		isSeparator := isCellSeparator(char)
		switch {
		case !isInCell && !isSeparator:
			startColumn = column
			startOffset = offset
		case isInCell && isSeparator:
			cells = append(cells, cell{text: lineText[startOffset:offset], startColumn: startColumn})
		}
		isInCell = !isSeparator
		if char == '\t' {
			column += tabWidth - column%tabWidth
		} else {
			column++
		}
	}
	return cells
}

// isCellSeparator reports whether char is whitespace, an invisible format character, or table or quoting punctuation.
func isCellSeparator(char rune) bool {
	return unicode.IsSpace(char) || unicode.Is(unicode.Cf, char) || strings.ContainsRune("|`\"", char)
}
