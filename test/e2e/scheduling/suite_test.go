// Package scheduling tests which of three nodes with simulated GPUs the default scheduler selects for a pod.
package scheduling

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	h100Node = "h100"
	pcieNode = "pcie"
	t4Node   = "t4"
)

var suite framework.Suite

func TestMain(m *testing.M) {
	nodes := []cluster.NodeOptions{
		{Name: h100Node, Machine: "dgx-h100", Labels: []string{v1.LabelTopologyZone + "=zone-a"}},
		{Name: pcieNode, Machine: "pcie-8", Labels: []string{v1.LabelTopologyZone + "=zone-a"}},
		{Name: t4Node, Machine: "t4-4", Labels: []string{v1.LabelTopologyZone + "=zone-b"}},
	}
	suite.Run(m, cluster.Options{Nodes: nodes}, "machine="+cluster.MachineFile, "nics={mlx5_*}")
}

type schedulingFixture struct{ *framework.Fixture }

// setUpTest waits until every node has published that the previous test's GPUs are free.
func setUpTest(t *testing.T) schedulingFixture {
	fixture := schedulingFixture{suite.NewFixture(t)}
	for _, node := range fixture.Nodes {
		fixture.waitForAllocatedGPUs(node.Name, 0)
	}
	return fixture
}

func (f schedulingFixture) getNodeMachine(nodeName string) *topology.Machine {
	return f.GetMachine(f.GetNode(nodeName))
}

// waitForAllocatedGPUs waits until the node's state annotation reports expectedCount GPUs as allocated.
// The agent updates the labels and resources that the scheduler reads in the same patch.
func (f schedulingFixture) waitForAllocatedGPUs(nodeName string, expectedCount int) {
	f.Helper()
	description := fmt.Sprintf("reports %d allocated GPUs", expectedCount)
	f.WaitForNode(nodeName, description, func(_ *v1.Node, state apis.NodeState) bool {
		return len(state.GPUs)-state.Free.GPUs == expectedCount
	})
}

// waitForNodeName waits until the named pod is running, and returns the name of its node.
func (f schedulingFixture) waitForNodeName(podName string) string {
	f.Helper()
	return f.WaitForPodRunning(podName).Spec.NodeName
}

// fragmentNodes leaves two GPUs free on each socket of pcieNode, and all four GPUs of one socket of h100Node.
func (f schedulingFixture) fragmentNodes() {
	f.CreatePod("pcie-filler", WithExactGPUs(f.getNodeMachine(pcieNode), 0, 1, 4, 5))
	f.CreatePod("h100-filler", WithExactGPUs(f.getNodeMachine(h100Node), 0, 1, 2, 3))
	f.waitForAllocatedGPUs(pcieNode, 4)
	f.waitForAllocatedGPUs(h100Node, 4)
}
