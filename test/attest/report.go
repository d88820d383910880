package attest

import (
	"fmt"
	"io"
	"strings"
)

// Status is the outcome of one check.
type Status string

// A check is skipped only if the administrator has disabled the feature that it tests.
const (
	Pass Status = "PASS"
	Fail Status = "FAIL"
	Skip Status = "SKIP"
)

// Result is one row of the report.
type Result struct {
	CheckName string
	Status    Status
	// Detail is the evidence for a pass, or the reason for a failure or a skip.
	Detail string
}

func newPassedResult(checkName, evidence string) Result {
	return Result{CheckName: checkName, Status: Pass, Detail: evidence}
}

func newFailedResult(checkName string, err error) Result {
	return Result{CheckName: checkName, Status: Fail, Detail: err.Error()}
}

// Report contains the results of a run.
type Report struct {
	KubernetesVersion string
	Image             string
	// SimulatedNodes are the names of the nodes with simulated GPUs.
	SimulatedNodes []string
	Results        []Result
}

// Count returns the number of results that have status.
func (r Report) Count(status Status) int {
	resultCount := 0
	for _, result := range r.Results {
		if result.Status == status {
			resultCount++
		}
	}
	return resultCount
}

// HasPassed reports whether at least one check passed and none failed.
func (r Report) HasPassed() bool { return r.Count(Pass) > 0 && r.Count(Fail) == 0 }

// Print writes the report to output as a table.
func (r Report) Print(output io.Writer) error {
	rows := append([]Result{{CheckName: "CHECK", Status: "RESULT", Detail: "DETAIL"}}, r.Results...)
	nameWidth := 0
	for _, row := range rows {
		nameWidth = max(nameWidth, len(row.CheckName))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Kubernetes %s, image %s\n\n", r.KubernetesVersion, r.Image)
	for _, row := range rows {
		singleLineDetail := strings.Join(strings.Fields(row.Detail), " ")
		fmt.Fprintf(&text, "%-6s  %-*s  %s\n", row.Status, nameWidth, row.CheckName, singleLineDetail)
	}
	fmt.Fprintf(&text, "\n%d passed, %d failed, %d skipped.\n", r.Count(Pass), r.Count(Fail), r.Count(Skip))
	if len(r.SimulatedNodes) > 0 {
		fmt.Fprintf(&text,
			"The GPUs of %s are simulated: this tests the software, and attests nothing about hardware.\n",
			strings.Join(r.SimulatedNodes, ", "))
	}
	_, err := io.WriteString(output, text.String())
	return err
}
