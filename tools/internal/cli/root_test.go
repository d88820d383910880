package cli

import (
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// commandResult is the output and the exit code of one run of the program.
type commandResult struct {
	stdout   string
	stderr   string
	exitCode int
}

func runProgram(options Options, stdin string, args ...string) commandResult {
	var stdout, stderr strings.Builder
	root := NewRootCommand(options)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	root.SetArgs(args)
	exitCode := Run(root)
	return commandResult{stdout: stdout.String(), stderr: stderr.String(), exitCode: exitCode}
}

// mustRunProgram requires the program to succeed, and returns its standard output.
func mustRunProgram(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	result := runProgram(Options{}, stdin, args...)
	require.Zero(t, result.exitCode, result.stderr)
	return result.stdout
}

func TestHelpShowsDisplayName(t *testing.T) {
	pluginHelp := runProgram(Options{IsKubectlPlugin: true}, "", "show", "--help").stdout
	assert.Contains(t, pluginHelp, "Usage:\n  kubectl gpu-affinity show [flags]")
	assert.Contains(t, pluginHelp, "Examples:\n  kubectl gpu-affinity show --machine")
	assert.NotContains(t, mustRunProgram(t, "", "show", "--help"), "kubectl")
}

func TestHelpListsClusterFlagsOnlyForClusterCommands(t *testing.T) {
	testCases := []struct {
		name        string
		args        []string
		usesCluster bool
	}{
		{name: "root", args: []string{"--help"}},
		{name: "show", args: []string{"show", "--help"}},
		{name: "place", args: []string{"place", "--help"}},
		{name: "status", args: []string{"status", "--help"}, usesCluster: true},
		{name: "explain", args: []string{"explain", "--help"}, usesCluster: true},
		{name: "cleanup", args: []string{"cleanup", "--help"}, usesCluster: true},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			help := mustRunProgram(t, "", testCase.args...)
			assert.Equal(t, testCase.usesCluster, strings.Contains(help, "--kubeconfig"))
			assert.Equal(t, testCase.usesCluster, strings.Contains(help, "--insecure-skip-tls-verify"))
		})
	}
}

func TestVersionFlag(t *testing.T) {
	assert.Equal(t, "gpu-affinity version 1.2.3\n", runProgram(Options{Version: "1.2.3"}, "", "--version").stdout)
}

func TestResolveVersion(t *testing.T) {
	testCases := []struct {
		name          string
		linkerVersion string
		moduleVersion string
		expected      string
	}{
		{name: "linker flag", linkerVersion: "1.2.3", moduleVersion: "v0.4.0", expected: "1.2.3"},
		{name: "go install", moduleVersion: "v0.4.0", expected: "v0.4.0"},
		{name: "build without version control", moduleVersion: "(devel)", expected: "devel"},
		{name: "no build information", expected: "devel"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			actual := resolveVersion(testCase.linkerVersion, func() (*debug.BuildInfo, bool) {
				if testCase.moduleVersion == "" {
					return nil, false
				}
				return &debug.BuildInfo{Main: debug.Module{Version: testCase.moduleVersion}}, true
			})
			assert.Equal(t, testCase.expected, actual)
		})
	}
}
