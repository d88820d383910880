package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// exitStatusPrefix starts the last line that init.sh prints.
const exitStatusPrefix = "guest exit status: "

// guestResult is parsed from the guest's output.
type guestResult struct {
	passedTestCount int
	exitCode        int
}

// readGuestResult parses guestOutput until a read fails or returns EOF. It copies every non-empty line
// except the exit status to destination.
func readGuestResult(guestOutput io.Reader, destination io.Writer) (guestResult, error) {
	var result guestResult
	statusErr := errors.New("the guest stopped before it reported the exit status of the tests")
	reader := bufio.NewReader(guestOutput)
	for {
		line, readErr := reader.ReadString('\n')
		line = strings.TrimRight(line, "\r\n")
		if status, isStatusLine := strings.CutPrefix(line, exitStatusPrefix); isStatusLine {
			result.exitCode, statusErr = strconv.Atoi(status)
		} else if line != "" {
			// Reading continues after a write error, because QEMU would block on a full pipe.
			_, _ = fmt.Fprintln(destination, line)
		}
		if strings.HasPrefix(line, "--- PASS: ") {
			result.passedTestCount++
		}
		if readErr != nil {
			return result, statusErr
		}
	}
}

// getExitCode returns the exit code of this command. It requires a passed test,
// because a test binary also exits with status 0 if it skips every test.
func (r guestResult) getExitCode() (int, error) {
	if r.exitCode != 0 {
		return r.exitCode, fmt.Errorf("the guest failed with status %d", r.exitCode)
	}
	if r.passedTestCount == 0 {
		return 1, errors.New("no test ran in the guest")
	}
	return 0, nil
}
