// Package faults tests one node that simulates a DGX-1 while its agent, its container runtime or the API server is
// unavailable, unresponsive or misconfigured.
package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const (
	nodeName = "node-1"
	// agentStoppedReason is part of the UnavailableReason that the agent publishes when it shuts down.
	agentStoppedReason = "the agent has stopped"
)

var suite framework.Suite

func TestMain(m *testing.M) {
	options := cluster.Options{Nodes: []cluster.NodeOptions{{Name: nodeName, Machine: "dgx1-v100"}}}
	suite.Run(m, options, "machine="+cluster.MachineFile)
}

func setUpTest(t *testing.T) (*framework.Fixture, *cluster.Node) {
	fixture := suite.NewFixture(t)
	return fixture, fixture.Nodes[0]
}

// assertStartsWithGPUs waits until the named pod is running, and asserts that it has gpuCount GPUs and no restarts.
// A restart would mean that an earlier container started without its GPUs.
func assertStartsWithGPUs(fixture *framework.Fixture, podName string, gpuCount int) {
	fixture.Helper()
	assert.Zero(fixture, fixture.WaitForPodRunning(podName).Status.ContainerStatuses[0].RestartCount)
	assert.Len(fixture, fixture.ProbeContainer(podName).GPUs, gpuCount)
}
