// Package report prints benchmark results: human-readable tables, followed by machine-readable "name value" lines.
package report

import (
	"fmt"
	"log"
	"os"
	"strings"
	"text/tabwriter"
)

// Report accumulates table rows and figures. The zero value is an empty report.
type Report struct{ table, figures strings.Builder }

// AddRow adds a table row with tab-separated cells, formatted as by fmt.Printf. An empty row starts a new table.
func (r *Report) AddRow(format string, args ...any) { fmt.Fprintf(&r.table, format+"\n", args...) }

// AddFigure adds a "name value" line, in which value has precision digits after the decimal point.
func (r *Report) AddFigure(name string, precision int, value float64) {
	fmt.Fprintf(&r.figures, "%s %.*f\n", name, precision, value)
}

// Print writes the report to standard output. It exits the process if the write fails.
func (r *Report) Print() {
	writer := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(writer, r.table.String(), r.figures.String()) // Flush reports write errors
	if err := writer.Flush(); err != nil {
		log.Fatalf("writing the benchmark report: %v", err)
	}
}

// Percent returns count as a percentage of totalCount.
func Percent(count, totalCount int) float64 { return 100 * float64(count) / float64(totalCount) }
