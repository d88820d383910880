package scheduling

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// runKubectlPlugin runs `kubectl gpu-affinity` with args, and returns its standard output.
func runKubectlPlugin(t *testing.T, args ...string) string {
	t.Helper()
	output, err := cluster.RunCommand("", append([]string{"kubectl", "gpu-affinity"}, args...)...)
	require.NoError(t, err)
	return output
}

func TestKubectlPluginStatusAndExplain(t *testing.T) {
	fixture := setUpTest(t)
	fixture.fragmentNodes()
	fixture.StartPod("pair", WithHostnameSelector(h100Node), WithTopologyMode("link"),
		WithExactGPUs(fixture.getNodeMachine(h100Node), 4, 5))
	fixture.CreatePod("pending", WithTopologyMode("numa-strict"), WithGPUs(4))
	fixture.WaitForPodUnschedulable("pending")
	fixture.WaitForEvent("pair", apis.ReasonGPUsAssigned)

	expectedStatus := `pcie: 8 x NVIDIA-L40S \(simulated\), 4 free; largest groups: NVLink 0, NUMA 2.*\n` +
		` +GPU 0 .* ` + fixture.Namespace + `/pcie-filler \(main\)`
	assert.Regexp(t, expectedStatus, runKubectlPlugin(t, "status"))
	assert.NotContains(t, runKubectlPlugin(t, "status", "-n", "default"), "pcie-filler")
	var status struct{ Nodes []apis.NodeState }
	output := runKubectlPlugin(t, "status", "node/"+h100Node, "-o", "json")
	require.NoError(t, json.Unmarshal([]byte(output), &status))
	require.Len(t, status.Nodes, 1)
	assert.Equal(t, apis.FreeGroups{GPUs: 2, NVLink: 2, NUMA: 2, RDMA: 2}, status.Nodes[0].Free)

	output = runKubectlPlugin(t, "explain", "pair", "-n", fixture.Namespace)
	assert.Regexp(t, `Running on h100\n +allocated: +container main, GPUs 4,5 \(.*NV18.*\n +event: `, output)
	var explanation struct{ Nodes []struct{ Reasons []string } }
	output = runKubectlPlugin(t, "explain", fixture.Namespace+"/pending", "-o", "json")
	require.NoError(t, json.Unmarshal([]byte(output), &explanation))
	nodes := explanation.Nodes
	require.Len(t, nodes, 3)
	assert.Contains(t, nodes[0].Reasons, "has 2 of nvidia.com/vgpu-number left, and the pod needs 4")
	assert.Equal(t, []string{"has at most 2 free GPUs on one NUMA node, and the pod needs 4"}, nodes[1].Reasons)
	assert.Contains(t, nodes[2].Reasons[0], "numa-size=2")

	_, err := cluster.RunCommand("", "gpu-affinity", "explain", "missing")
	assert.ErrorContains(t, err, `exit status 2: gpu-affinity: pods "missing" not found`)
}
