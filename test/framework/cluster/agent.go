package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// GetNodeState returns the state that the agent has published on a node.
func (c *Cluster) GetNodeState(ctx context.Context, node *Node) (apis.NodeState, error) {
	object, err := c.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
	if err != nil {
		return apis.NodeState{}, err
	}
	return apis.ReadNodeState(object)
}

// GetAgentPod returns the agent pod of a node. It returns an error unless there is exactly one and it is running.
func (c *Cluster) GetAgentPod(ctx context.Context, node *Node) (*v1.Pod, error) {
	pods, err := c.Client.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=" + Release,
		FieldSelector: "spec.nodeName=" + node.Name,
	})
	if err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 || pods.Items[0].Status.Phase != v1.PodRunning {
		return nil, fmt.Errorf("node %s does not have exactly one running agent pod", node.Name)
	}
	return &pods.Items[0], nil
}

// QueryAgent sends a GET request for path to the HTTP port of a node's agent, and returns the response body.
func (c *Cluster) QueryAgent(ctx context.Context, node *Node, path string) (string, error) {
	pod, err := c.GetAgentPod(ctx, node)
	if err != nil {
		return "", err
	}
	body, err := c.Client.CoreV1().Pods(Namespace).ProxyGet("http", pod.Name, "9402", path, nil).DoRaw(ctx)
	return string(body), err
}

// GetAgentPID returns the process ID of the node's agent.
func (n *Node) GetAgentPID(ctx context.Context) (int, error) {
	return n.GetContainerPID(ctx, Namespace, "", "agent")
}

// GetAgentMemoryMiB returns the agent's resident anonymous memory.
func (n *Node) GetAgentMemoryMiB(ctx context.Context) (float64, error) {
	pid, err := n.GetAgentPID(ctx)
	if err != nil {
		return 0, err
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), "RssAnon:")
	var memoryKiB float64
	if _, err := fmt.Sscan(value, &memoryKiB); err != nil {
		return 0, fmt.Errorf("parsing RssAnon of process %d: %w", pid, err)
	}
	return memoryKiB / 1024, nil
}

// SignalAgent sends a signal to the node's agent.
func (n *Node) SignalAgent(ctx context.Context, signal syscall.Signal) error {
	pid, err := n.GetAgentPID(ctx)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, signal)
}

// ReadAgentLog returns the tail of the log of every agent container that has run on the node.
func (n *Node) ReadAgentLog() string {
	paths, _ := filepath.Glob(n.ResolvePath("/var/log/pods/" + Namespace + "_" + Release + "-*/agent/*.log"))
	var text strings.Builder
	for _, path := range paths {
		text.WriteString(ReadLogTail(path))
	}
	return text.String()
}
