package framework

import (
	"context"
	"fmt"
	"syscall"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// WaitForAgentPod waits until node has exactly one agent pod and that pod is running, and returns it.
func (f *Fixture) WaitForAgentPod(node *cluster.Node) *v1.Pod {
	f.Helper()
	var pod *v1.Pod
	f.WaitUntil("node "+node.Name+" has one running agent pod", func(ctx context.Context) error {
		var err error
		pod, err = f.GetAgentPod(ctx, node)
		return err
	})
	return pod
}

// WaitForAgentReadiness waits until the Ready field of the agent's container status equals expected.
func (f *Fixture) WaitForAgentReadiness(node *cluster.Node, expected bool) {
	f.Helper()
	f.WaitUntil(fmt.Sprintf("the agent has ready=%t", expected), func(ctx context.Context) error {
		pod, err := f.GetAgentPod(ctx, node)
		if err != nil {
			return err
		}
		statuses := pod.Status.ContainerStatuses
		return CheckCondition(statuses[0].Ready == expected, "container statuses: %+v", statuses)
	})
}

// RunDoctor runs `gpu-affinity doctor` in the agent pod of node and returns its standard output.
func (f *Fixture) RunDoctor(node *cluster.Node) (string, error) {
	pod := f.WaitForAgentPod(node)
	return cluster.RunCommand("", "kubectl", "-n", cluster.Namespace, "exec", pod.Name, "--", "gpu-affinity", "doctor")
}

// ScrapeMetrics returns the agent's metrics in the Prometheus text format.
func (f *Fixture) ScrapeMetrics(node *cluster.Node) string {
	f.Helper()
	var metrics string
	f.WaitUntil("the agent responds on /metrics", func(ctx context.Context) error {
		var err error
		metrics, err = f.QueryAgent(ctx, node, "/metrics")
		return err
	})
	return metrics
}

// CrashAgent sends SIGKILL to the agent, and waits until kubelet has restarted it and the new process is ready.
func (f *Fixture) CrashAgent(node *cluster.Node) {
	f.Helper()
	oldPID, err := node.GetAgentPID(f.Context())
	require.NoError(f, err)
	require.NoError(f, syscall.Kill(oldPID, syscall.SIGKILL))
	f.WaitUntil("the restarted agent is ready", func(ctx context.Context) error {
		pid, err := node.GetAgentPID(ctx)
		if err != nil {
			return err
		}
		if pid == oldPID {
			return fmt.Errorf("containerd still reports the killed process %d", pid)
		}
		_, err = f.QueryAgent(ctx, node, "/readyz")
		return err
	})
}

// RestartContainerd kills and starts containerd, and waits until the agent has reconnected.
func (f *Fixture) RestartContainerd(node *cluster.Node) {
	f.Helper()
	f.StopContainerd(node)
	require.NoError(f, node.Containerd.Start())
	f.WaitUntil("the agents are available", f.CheckAgentsAvailable)
}

// StopContainerd kills containerd, and waits until the agent has removed its extended resources from the Node.
func (f *Fixture) StopContainerd(node *cluster.Node) {
	f.Helper()
	node.Containerd.Stop()
	f.WaitForNodeUnavailable(node.Name, "containerd")
}

// DisableDaemonSet gives the agent's DaemonSet a nodeSelector that matches no node.
// The returned function removes the selector, and is idempotent.
func (f *Fixture) DisableDaemonSet() (enableDaemonSet func()) {
	f.Helper()
	patchNodeSelector := func(jsonValue string) {
		patch := `{"spec":{"template":{"spec":{"nodeSelector":{"disabled":` + jsonValue + `}}}}}`
		_, err := cluster.RunCommand("", "kubectl", "-n", cluster.Namespace,
			"patch", "daemonset", cluster.Release, "--field-manager=helm", "-p", patch)
		require.NoError(f, err)
	}
	patchNodeSelector(`"true"`)
	return func() { patchNodeSelector("null") }
}

// WaitForAgentExit waits until no agent container runs on node.
func (f *Fixture) WaitForAgentExit(node *cluster.Node) {
	f.Helper()
	f.WaitUntil("the agent exits", func(ctx context.Context) error {
		pid, err := node.GetAgentPID(ctx)
		return CheckCondition(err != nil, "the agent is running with PID %d", pid)
	})
}
