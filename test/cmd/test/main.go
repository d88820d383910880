// Command test runs the tests of both modules and lists those that were skipped. If $CI is set, a skip is a failure.
//
// $ONLY lists suites under test/e2e, such as ./node, to run instead of all tests.
// $RUN is a regular expression that selects tests, as for `go test -run`.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

// testID identifies a test. Test is empty for the package as a whole.
type testID struct{ Package, Test string }

// testEvent is one line of `go test -json`.
type testEvent struct {
	testID
	Action, Output string
}

// runner runs `go test` and collects the skipped tests.
type runner struct{ skippedTests []string }

func main() {
	log.SetFlags(0)
	if err := runAllTests(); err != nil {
		log.Fatal(err)
	}
}

func runAllTests() error {
	root, err := repo.FindRoot()
	if err != nil {
		return err
	}
	var packages []string
	for suite := range strings.FieldsSeq(os.Getenv("ONLY")) {
		packages = append(packages, "./"+filepath.Join("e2e", suite))
	}
	if os.Geteuid() == 0 {
		if err := installPrograms(root, packages); err != nil {
			return err
		}
	}
	var r runner
	var unitErr error
	if len(packages) == 0 {
		packages = []string{"./..."}
		unitErr = r.runGoTest(root, "./...")
	}
	// Go's test cache cannot see the inputs of a cluster test. Cluster tests mostly wait, so four run in parallel.
	clusterErr := r.runGoTest(filepath.Join(root, "test"), append(packages, "-count=1", "-p=4", "-timeout=30m")...)
	return errors.Join(unitErr, clusterErr, r.reportSkippedTests())
}

// installPrograms installs what packages need before the tests start, so that
// its progress is visible and does not count against a test's timeout.
func installPrograms(root string, packages []string) error {
	if _, err := programs.InstallAll(root, programs.Selection{}); err != nil {
		return err
	}
	if len(packages) > 0 && !slices.Contains(packages, "./e2e/upgrade") {
		return nil
	}
	_, err := programs.BuildFirstRelease(root)
	return err
}

func (r *runner) runGoTest(directory string, args ...string) error {
	cmd := exec.Command("go", append([]string{"test", "-json", "-run=" + os.Getenv("RUN")}, args...)...)
	cmd.Dir = directory
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := r.printEvents(stdout); err != nil {
		return err
	}
	return cmd.Wait()
}

// printEvents prints build errors, the result of each package and the output of failed tests.
func (r *runner) printEvents(events io.Reader) error {
	outputs := map[testID][]string{}
	decoder := json.NewDecoder(events)
	for decoder.More() {
		var event testEvent
		if err := decoder.Decode(&event); err != nil {
			return err
		}
		lines := outputs[event.testID]
		switch {
		case event.Action == "build-output" || (event.Test == "" && strings.HasPrefix(event.Output, "ok ")):
			fmt.Print(event.Output)
		case event.Action == "output":
			outputs[event.testID] = append(lines, event.Output)
		case event.Action == "fail":
			fmt.Print(strings.Join(lines, ""))
		case event.Action == "skip" && event.Test != "" && len(lines) > 1:
			// The line before "--- SKIP" is "file:line: reason".
			_, reason, _ := strings.Cut(lines[len(lines)-2], ": ")
			name := filepath.Base(event.Package) + "." + event.Test
			r.skippedTests = append(r.skippedTests, name+": "+strings.TrimSpace(reason))
		}
	}
	return nil
}

func (r *runner) reportSkippedTests() error {
	if len(r.skippedTests) == 0 {
		return nil
	}
	fmt.Printf("\nSkipped %d tests:\n  %s\n", len(r.skippedTests), strings.Join(r.skippedTests, "\n  "))
	if os.Getenv("CI") != "" {
		return errors.New("tests must not be skipped when CI is set")
	}
	return nil
}
