// Package lifecycle tests that pods keep running across restarts, upgrades and an uninstall, on one node that
// simulates a DGX-1.
package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const nodeName = "node-1"

var suite framework.Suite

func TestMain(m *testing.M) {
	options := cluster.Options{Nodes: []cluster.NodeOptions{{Name: nodeName, Machine: "dgx1-v100"}}}
	suite.Run(m, options, "machine="+cluster.MachineFile)
}

func setUpTest(t *testing.T) (*framework.Fixture, *cluster.Node) {
	fixture := suite.NewFixture(t)
	return fixture, fixture.Nodes[0]
}

// restartKubelet restarts kubelet and waits until it has readmitted the existing pods.
// Kubelet does that before it starts any new pod, so a new pod that is running shows that readmission is complete.
func restartKubelet(fixture *framework.Fixture, node *cluster.Node) {
	require.NoError(fixture, node.Kubelet.Restart())
	fixture.StartPod("after-restart")
	fixture.DeletePod("after-restart")
}
