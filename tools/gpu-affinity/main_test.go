package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

func TestNewRootCommandHasAllCommandsUnderBothNames(t *testing.T) {
	testCases := []struct {
		name                string
		executablePath      string
		expectedDisplayName string
	}{
		{name: "binary", executablePath: "/kubectl-plugins/gpu-affinity", expectedDisplayName: "gpu-affinity"},
		{name: "plugin", executablePath: "/usr/bin/kubectl-gpu_affinity", expectedDisplayName: "kubectl gpu-affinity"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			root := newRootCommand(testCase.executablePath)
			assert.Equal(t, testCase.expectedDisplayName, root.DisplayName())
			var actual []string
			for _, command := range root.Commands() {
				actual = append(actual, command.Name())
			}
			expected := strings.Fields("agent cleanup doctor explain limit-memory place probe show status")
			assert.Equal(t, expected, actual)
		})
	}
}

func parseAgentFlags(t *testing.T, args ...string) *agentFlags {
	t.Helper()
	command := &cobra.Command{}
	flags := addAgentFlags(command)
	require.NoError(t, command.ParseFlags(args))
	return flags
}

func TestParseConfigWithValidFlags(t *testing.T) {
	t.Setenv("GPU_AFFINITY_NODE", "from-environment")
	t.Setenv("GPU_AFFINITY_HOST_ROOT", "/from-environment")
	config, err := parseAgentFlags(t,
		"--host-root=/from-flag",
		"--api=dra",
		"--sharing=enforced",
		"--sharing-nodes=pool=shared",
		"--reserved-cpus=0-1, 64",
		"--pin-cpus=false",
		"--feature-gates=gputopology=false",
		"--serve-nvidia-gpu",
		"--nics=mlx5_*, ib0",
		"--monitoring-namespaces=monitoring",
	).parseConfig()
	require.NoError(t, err)

	assert.Equal(t, "from-environment", config.NodeName)
	assert.Equal(t, "/from-flag", config.HostRoot)
	assert.Equal(t, apis.APIDRA, config.Allocation.API)
	assert.Equal(t, apis.SharingEnforced, config.Allocation.Sharing)
	assert.Equal(t, "pool=shared", config.SharingNodes.String())
	assert.Equal(t, "0-1,64", config.Allocation.ReservedCPUs.String())
	assert.True(t, config.Allocation.PinningDisabled)
	assert.False(t, config.UseTopology)
	assert.True(t, config.ServeNvidiaGPU)
	assert.Equal(t, []string{"mlx5_*", "ib0"}, config.NICPatterns)
	assert.Equal(t, []string{"monitoring"}, config.MonitoringNamespaces)
}

func TestParseConfigReportsEveryInvalidFlag(t *testing.T) {
	t.Setenv("GPU_AFFINITY_NODE", "")
	_, err := parseAgentFlags(t,
		"--reserved-cpus=x", "--api=x", "--sharing=x", "--sharing-nodes=(", "--feature-gates=X=true", "--nics=[",
	).parseConfig()
	for name := range strings.FieldsSeq("reserved-cpus api sharing sharing-nodes feature-gates nics node") {
		assert.ErrorContains(t, err, "--"+name+": ")
	}
}
