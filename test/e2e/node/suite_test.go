// Package node tests the GPUs, CPUs and NICs that pods receive on one node that simulates a DGX-1.
package node

import (
	"log"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

const nodeName = "node-1"

// TestMain initializes these before any test runs.
var (
	suite framework.Suite
	// nvidiaRuntimePath is the path of the nvidia-container-runtime binary.
	nvidiaRuntimePath string
)

func TestMain(m *testing.M) {
	if os.Geteuid() == 0 {
		var err error
		nvidiaRuntimePath, err = programs.GetNVIDIARuntimePath()
		if err != nil {
			log.Fatalf("build nvidia-container-runtime: %v", err)
		}
	}
	options := cluster.Options{Nodes: []cluster.NodeOptions{{Name: nodeName, Machine: "dgx1-v100"}}}
	suite.Run(m, options,
		"machine="+cluster.MachineFile, "nics={mlx5_0,mlx5_1,mlx5_2}", "monitoringNamespaces={default}")
}

// nodeFixture is a Fixture with the cluster's only node and its simulated topology.
type nodeFixture struct {
	*framework.Fixture
	node    *cluster.Node
	machine *topology.Machine
}

func setUpTest(t *testing.T, chartValues ...string) nodeFixture {
	fixture := suite.NewFixture(t, chartValues...)
	node := fixture.Nodes[0]
	return nodeFixture{Fixture: fixture, node: node, machine: fixture.GetMachine(node)}
}

// withFixture returns a copy of f that uses the test and the namespace of fixture.
func (f nodeFixture) withFixture(fixture *framework.Fixture) nodeFixture {
	f.Fixture = fixture
	return f
}

// runSubtest is Fixture.RunSubtest for a nodeFixture.
func (f nodeFixture) runSubtest(name string, test func(t *testing.T, fixture nodeFixture)) {
	f.RunSubtest(name, func(t *testing.T, fixture *framework.Fixture) { test(t, f.withFixture(fixture)) })
}

// probeGPUs returns the GPUs whose device nodes the container target can open.
func (f nodeFixture) probeGPUs(target string) topology.GPUSet {
	f.Helper()
	return topology.NewGPUSet(f.ProbeContainer(target).GPUs...)
}

// probeCPUs returns the CPU affinity of the container target.
func (f nodeFixture) probeCPUs(target string) cpuset.CPUSet {
	f.Helper()
	cpus, err := cpuset.Parse(f.ProbeContainer(target).CPUs)
	require.NoError(f, err)
	return cpus
}

// getLinkName returns the link between the two GPUs of pair in nvidia-smi's notation, such as "NV2".
func (f nodeFixture) getLinkName(pair topology.GPUSet) string {
	indexes := pair.List()
	return f.machine.Paths[indexes[0]][indexes[1]].Link().String()
}
