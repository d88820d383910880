package main

import (
	"io"
	"testing"

	logrustest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
)

func TestConfigureLoggingRedirectsKlog(t *testing.T) {
	testCases := []struct {
		levelName string
		expected  []string
	}{
		{"error", []string{"error: failure"}},
		{"info", []string{"error: failure", "info: status"}},
		{" DEBUG ", []string{"error: failure", "info: status", "debug: detail"}},
	}
	for _, testCase := range testCases {
		t.Run(testCase.levelName, func(t *testing.T) {
			t.Cleanup(klog.ClearLogger)
			logger, hook := logrustest.NewNullLogger()
			require.NoError(t, configureLogging(logger, testCase.levelName))
			klog.ErrorS(io.EOF, "failure")
			klog.Infof("status")
			klog.Background().V(4).Info("detail")
			var actual []string
			for _, entry := range hook.AllEntries() {
				actual = append(actual, entry.Level.String()+": "+entry.Message)
			}
			assert.Equal(t, testCase.expected, actual)
		})
	}
}

func TestAgentCommandWithInvalidLogLevel(t *testing.T) {
	root := newRootCommand("gpu-affinity")
	root.SetArgs([]string{"agent", "--log-level=verbose"})
	assert.ErrorContains(t, root.Execute(), `--log-level: invalid value "verbose": use error, warn`)
}
