package framework

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

// WaitForNode waits until predicate is true for the named Node and its state annotation, and returns the Node.
func (f *Fixture) WaitForNode(name, description string, predicate func(*v1.Node, apis.NodeState) bool) *v1.Node {
	f.Helper()
	var node *v1.Node
	f.WaitUntil("node "+name+" "+description, func(ctx context.Context) error {
		var err error
		node, err = f.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		state, err := apis.ReadNodeState(node)
		if err != nil {
			return err
		}
		return CheckCondition(predicate(node, state), "state: %+v; allocatable: %v", state, node.Status.Allocatable)
	})
	return node
}

// WaitForAllocatable waits until the node's allocatable quantity of resourceName equals expected.
// If expected is 0, it waits until the resource is absent.
func (f *Fixture) WaitForAllocatable(nodeName string, resourceName v1.ResourceName, expected int64) {
	f.Helper()
	description := fmt.Sprintf("has %d allocatable %s", expected, resourceName)
	f.WaitForNode(nodeName, description, func(node *v1.Node, _ apis.NodeState) bool {
		actual, found := node.Status.Allocatable[resourceName]
		return found == (expected > 0) && actual.Value() == expected
	})
}

// WaitForNodeUnavailable waits until the agent advertises no resources and its UnavailableReason contains substring.
func (f *Fixture) WaitForNodeUnavailable(nodeName, substring string) {
	f.Helper()
	description := fmt.Sprintf("is unavailable with a reason that contains %q", substring)
	f.WaitForNode(nodeName, description, func(_ *v1.Node, state apis.NodeState) bool {
		return strings.Contains(state.UnavailableReason, substring) && len(state.Resources) == 0
	})
}

// GetNode returns the named node of the test cluster.
func (f *Fixture) GetNode(name string) *cluster.Node {
	index := slices.IndexFunc(f.Nodes, func(node *cluster.Node) bool { return node.Name == name })
	return f.Nodes[index]
}

// NewCRIClient connects to the containerd of node. The connection is closed when the test ends.
func (f *Fixture) NewCRIClient(node *cluster.Node) runtimeapi.RuntimeServiceClient {
	f.Helper()
	client, closeConnection, err := node.ConnectCRI()
	require.NoError(f, err)
	f.Cleanup(func() { assert.NoError(f, closeConnection()) })
	return client
}

// GetMachine returns the topology that the agent of node simulates, mapped onto the CPUs of this host.
func (f *Fixture) GetMachine(node *cluster.Node) *topology.Machine {
	f.Helper()
	machine, err := loader.Load(node.ResolvePath("/run/gpu-affinity/machine.json"), nil)
	require.NoError(f, err)
	return machine
}

// EditFile atomically replaces the content of path on node with the result of edit.
// The returned function restores the original content.
func (f *Fixture) EditFile(node *cluster.Node, path string, edit func(string) string) (restoreFile func()) {
	f.Helper()
	hostPath := node.ResolvePath(path)
	original, err := os.ReadFile(hostPath)
	require.NoError(f, err)
	require.NoError(f, renameio.WriteFile(hostPath, []byte(edit(string(original))), 0o644))
	return func() { require.NoError(f, renameio.WriteFile(hostPath, original, 0o644)) }
}

// EditMachine applies mutate to the simulated hardware of node. The returned function restores the original.
func (f *Fixture) EditMachine(node *cluster.Node, mutate func(*topology.Machine)) (restoreMachine func()) {
	f.Helper()
	return f.EditFile(node, cluster.MachineFile, func(content string) string {
		machine, err := loader.Load(content, nil)
		require.NoError(f, err)
		mutate(machine)
		data, err := machine.MarshalJSON()
		require.NoError(f, err)
		return string(data)
	})
}
