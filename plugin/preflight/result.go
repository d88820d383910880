package preflight

import "fmt"

// CheckResult is the result of one check. Its JSON encoding is the output format of the doctor command.
type CheckResult struct {
	Name    string `json:"check"`
	Message string `json:"found"`
	// Remediation is not empty if and only if the check failed.
	Remediation string `json:"fix,omitempty"`
	// Skipped is true if the check could not run.
	Skipped bool `json:"skipped,omitempty"`
}

// FindFirstFailure returns the Message and Remediation of the first failed result as an error, or nil if none failed.
func FindFirstFailure(results ...CheckResult) error {
	for _, result := range results {
		if result.Remediation != "" {
			return fmt.Errorf("%s: %s", result.Message, result.Remediation)
		}
	}
	return nil
}
