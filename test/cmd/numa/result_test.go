package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const passedTestLine = "--- PASS: TestA (1.00s)\r\n"

func TestGetExitCode(t *testing.T) {
	testCases := []struct {
		name             string
		output           string
		expectedExitCode int
		expectedError    string
	}{
		{
			name:   "passed",
			output: passedTestLine + exitStatusPrefix + "0\r\n",
		},
		{
			name:             "failed",
			output:           passedTestLine + exitStatusPrefix + "2\r\n",
			expectedExitCode: 2,
			expectedError:    "status 2",
		},
		{
			name:             "all skipped",
			output:           "--- SKIP: TestA (0.00s)\r\nPASS\r\n" + exitStatusPrefix + "0\r\n",
			expectedExitCode: 1,
			expectedError:    "no test ran",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			result, err := readGuestResult(strings.NewReader(testCase.output), io.Discard)
			require.NoError(t, err)
			actualExitCode, err := result.getExitCode()
			assert.Equal(t, testCase.expectedExitCode, actualExitCode)
			if testCase.expectedError == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, testCase.expectedError)
			}
		})
	}
}

func TestReadGuestResultWithoutExitStatus(t *testing.T) {
	_, err := readGuestResult(strings.NewReader(passedTestLine), io.Discard)
	assert.ErrorContains(t, err, "stopped before", "a guest that crashes after a passed test must fail the run")
}
