package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

func TestUpgradePreservesRunningPods(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("exclusive", WithTopologyMode("numa-strict"), WithGPUs(4), WithGuaranteedQoS("1", "64Mi"))
	fixture.StartPod("shared", WithTopologyMode("link"), WithGPUs(2))
	fixture.StartPod("no-gpu")
	assertNotRestarted := fixture.SnapshotPods(node, "exclusive", "shared", "no-gpu")
	oldAgentPodName := fixture.WaitForAgentPod(node).Name

	fixture.SetChartValues("serveNvidiaGPU=true", "sharing=trusted")
	assert.NotEqual(t, oldAgentPodName, fixture.WaitForAgentPod(node).Name)
	restartKubelet(fixture, node)
	fixture.StartPod("next", WithGPUs(2))
	actual := slices.Concat(
		fixture.ProbeContainer("next").GPUs,
		fixture.ProbeContainer("shared").GPUs,
		fixture.ProbeContainer("exclusive").GPUs,
	)
	assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7}, actual)
	assertNotRestarted()
}

func runCleanup() error {
	_, err := cluster.RunCommand("", "gpu-affinity", "cleanup")
	return err
}

func TestCleanupAfterUninstallRequiresNoDependentPods(t *testing.T) {
	fixture, node := setUpTest(t)
	fixture.StartPod("gpu", WithGPUs(1), WithAnnotation(apis.AnnotationIncludeTypes, "V100"))
	fixture.StartPod("node-selector", WithNodeSelector("nvidia.com/gpu.count", "8"))
	fixture.StartPod("no-gpu")
	assertNotRestarted := fixture.SnapshotPods(node, "gpu", "node-selector", "no-gpu")
	assert.ErrorContains(t, runCleanup(), "(an agent)")

	fixture.InvalidateChartValues()
	_, err := cluster.RunCommand("", "helm", "uninstall", "-n", cluster.Namespace, cluster.Release, "--wait")
	require.NoError(t, err)
	fixture.WaitForAgentExit(node)
	err = runCleanup()
	require.ErrorContains(t, err, fixture.Namespace+"/gpu")
	assert.ErrorContains(t, err, fixture.Namespace+"/node-selector")
	assert.NotContains(t, err.Error(), "/no-gpu")
	restartKubelet(fixture, node)
	assertNotRestarted()

	fixture.DeletePod("gpu")
	fixture.DeletePod("node-selector")
	fixture.WaitUntil("cleanup succeeds", func(context.Context) error { return runCleanup() })
	fixture.WaitForNode(nodeName, "has no GPU metadata or resources", func(node *v1.Node, _ apis.NodeState) bool {
		fields := fmt.Sprint(node.Labels, node.Annotations, node.Status.Capacity, node.Status.Allocatable)
		return !strings.Contains(fields, "nvidia.com") && !strings.Contains(fields, apis.DriverName)
	})
}
