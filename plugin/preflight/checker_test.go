package preflight_test

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/cri"
	"github.com/gpu-affinity/gpu-affinity/plugin/kubelet"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

type fakeRuntime struct {
	info               cri.Info
	isValidatorEnabled bool
	err                error
}

func (f *fakeRuntime) GetInfo(context.Context) (cri.Info, error) { return f.info, f.err }

func (f *fakeRuntime) IsDefaultValidatorEnabled(context.Context) (bool, error) {
	return f.isValidatorEnabled, f.err
}

type fixture struct {
	checker preflight.Checker
	runtime *fakeRuntime
}

// setUpTest returns a node that passes every check, and changes the working directory to its host root.
func setUpTest(t *testing.T) *fixture {
	t.Helper()
	// The path of t.TempDir exceeds the length limit of a Unix socket address.
	hostRoot, err := os.MkdirTemp("", "node")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(hostRoot)) })
	t.Chdir(hostRoot)
	listener, err := net.Listen("unix", "nri.sock")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })

	runtime := &fakeRuntime{
		info: cri.Info{
			Name:           "containerd",
			Version:        "v2.4.2",
			CDIDirectories: []string{"/etc/cdi", "/var/run/cdi"},
		},
		isValidatorEnabled: true,
	}
	checker := preflight.Checker{
		HostRoot:  hostRoot,
		Runtime:   runtime,
		NRISocket: filepath.Join(hostRoot, "nri.sock"),
		Kubelet:   kubelet.RootDirectory(hostRoot),
	}
	return &fixture{checker: checker, runtime: runtime}
}

func TestChecksWithValidConfiguration(t *testing.T) {
	checker := setUpTest(t).checker
	results := append(checker.CheckRuntime(t.Context()),
		checker.CheckDefaultValidator(t.Context()),
		checker.CheckDefaultRuntime(t.Context()),
		checker.CheckConflictingAllocators(),
		checker.CheckCPUManager(),
	)
	assert.NoError(t, preflight.FindFirstFailure(results...))
}

func TestCheckRuntimeVersion(t *testing.T) {
	testCases := []struct {
		runtimeName    string
		runtimeVersion string
		isSupported    bool
	}{
		{"containerd", "1.7.29", false},
		{"containerd", "v1.7.30", false},
		{"containerd", "v2.0.7", false},
		{"containerd", "v2.1.4-k3s1", false},
		{"containerd", "dev", false},
		{"cri-o", "1.34.0", false},
		{"cri-o", "2.2.0", false},
		{"containerd", "v2.2.0", true},
		{"containerd", "2.2.1+unknown", true},
		{"containerd", "v2.10.0", true},
		{"containerd", "v3.0.0", true},
	}
	for _, testCase := range testCases {
		nameAndVersion := testCase.runtimeName + " " + testCase.runtimeVersion
		t.Run(nameAndVersion, func(t *testing.T) {
			node := setUpTest(t)
			node.runtime.info.Name = testCase.runtimeName
			node.runtime.info.Version = testCase.runtimeVersion
			err := preflight.FindFirstFailure(node.checker.CheckRuntime(t.Context())...)
			if testCase.isSupported {
				assert.NoError(t, err)
			} else {
				assert.Regexp(t, "^"+nameAndVersion+" .*use containerd 2.2", err)
			}
		})
	}
}

func TestChecksWithInvalidConfiguration(t *testing.T) {
	testCases := []struct {
		name          string
		modifyNode    func(node *fixture)
		expectedError string
	}{
		{
			name:          "CDI disabled",
			modifyNode:    func(node *fixture) { node.runtime.info.EnableCDI = new(false) },
			expectedError: "does not read CDI specs",
		},
		{
			name:          "other CDI directories",
			modifyNode:    func(node *fixture) { node.runtime.info.CDIDirectories = []string{"/etc/cdi"} },
			expectedError: "does not read CDI specs",
		},
		{
			name:          "NRI disabled",
			modifyNode:    func(node *fixture) { node.checker.NRISocket += "x" },
			expectedError: "no NRI socket at /nri.sockx",
		},
		{
			name:          "runtime unreachable",
			modifyNode:    func(node *fixture) { node.runtime.err = io.EOF },
			expectedError: "is unreachable (EOF)",
		},
		{
			name:          "validator disabled",
			modifyNode:    func(node *fixture) { node.runtime.isValidatorEnabled = false },
			expectedError: "validator is disabled",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := setUpTest(t)
			testCase.modifyNode(node)
			results := append(node.checker.CheckRuntime(t.Context()), node.checker.CheckDefaultValidator(t.Context()))
			assert.ErrorContains(t, preflight.FindFirstFailure(results...), testCase.expectedError)
		})
	}
}

func TestCheckDefaultValidatorWithRuntimeError(t *testing.T) {
	testCases := []struct {
		name            string
		runtimeErr      error
		expectedFailure bool
	}{
		{"is skipped before the agent is installed", cri.ErrNoAgent, false},
		{"is skipped and fails after another error", io.EOF, true},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := setUpTest(t)
			node.runtime.err = testCase.runtimeErr
			result := node.checker.CheckDefaultValidator(t.Context())
			assert.True(t, result.Skipped)
			assert.Equal(t, testCase.expectedFailure, result.Remediation != "")
		})
	}
}

func TestCheckDefaultRuntimeWithNVIDIARuntime(t *testing.T) {
	const settingPrefix = "accept-nvidia-visible-devices-envvar-when-unprivileged = "
	testCases := []struct {
		name            string
		config          string
		expectedFailure bool
	}{
		{"empty config", "", true},
		{"setting is true", settingPrefix + "true", true},
		{"setting is commented out", "#" + settingPrefix + "false", true},
		{"setting is false", "a = 1\n" + settingPrefix + "false", false},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := setUpTest(t)
			node.runtime.info.Containerd.DefaultRuntime = "nvidia"
			require.NoError(t, os.MkdirAll("etc/nvidia-container-runtime", 0o700))
			require.NoError(t, os.WriteFile("etc/nvidia-container-runtime/config.toml", []byte(testCase.config), 0o600))
			result := node.checker.CheckDefaultRuntime(t.Context())
			assert.Equal(t, testCase.expectedFailure, result.Remediation != "")
		})
	}
}
