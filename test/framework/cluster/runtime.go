package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Socket returns the path of the node's containerd socket.
func (n *Node) Socket() string { return n.ResolvePath("/run/containerd/containerd.sock") }

// ConnectCRI returns a CRI client of the node's containerd, which works without the API server.
func (n *Node) ConnectCRI() (client runtimeapi.RuntimeServiceClient, disconnect func() error, err error) {
	connection, err := grpc.NewClient("unix://"+n.Socket(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, nil, err
	}
	return runtimeapi.NewRuntimeServiceClient(connection), connection.Close, nil
}

// GetContainerPID returns the ID of the init process of a running container. An empty podName matches any pod.
func (n *Node) GetContainerPID(ctx context.Context, namespace, podName, containerName string) (int, error) {
	client, disconnect, err := n.ConnectCRI()
	if err != nil {
		return 0, err
	}
	defer disconnect() //nolint:errcheck // the connection is only read from
	filter := &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{
			"io.kubernetes.pod.namespace":  namespace,
			"io.kubernetes.container.name": containerName,
		},
	}
	if podName != "" {
		filter.LabelSelector["io.kubernetes.pod.name"] = podName
	}
	list, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	if err != nil {
		return 0, err
	}
	if len(list.GetContainers()) == 0 {
		return 0, fmt.Errorf("container %s of pod %s/%s is not running", containerName, namespace, podName)
	}
	request := &runtimeapi.ContainerStatusRequest{ContainerId: list.GetContainers()[0].GetId(), Verbose: true}
	status, err := client.ContainerStatus(ctx, request)
	if err != nil {
		return 0, err
	}
	var info struct{ Pid int }
	if err := json.Unmarshal([]byte(status.GetInfo()["info"]), &info); err != nil {
		return 0, fmt.Errorf("parsing the status of container %s: %w", containerName, err)
	}
	if info.Pid <= 1 {
		return 0, fmt.Errorf("container %s has no process", containerName)
	}
	return info.Pid, nil
}

// ImportImage loads the OCI archive at path into the node's containerd.
func (n *Node) ImportImage(path string) error {
	_, err := RunCommand("", "ctr", "-a", n.Socket(), "-n", "k8s.io",
		"images", "import", "--local", "--no-unpack", path)
	return err
}

// runSmokeContainer runs one container to completion. It reports a runtime that does not work
// on this host at once, whereas kubelet would retry its pod sandboxes until a timeout.
func (n *Node) runSmokeContainer() error {
	var output strings.Builder
	cmd := exec.Command("ctr", "-n", "k8s.io", "run", "--rm", ToolboxImage, "smoke-test", "env")
	cmd.Stdout = &output
	cmd.Stderr = &output
	if err := n.startCommand(cmd); err != nil {
		return err
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("containerd cannot run a container on this host: %w: %s\n%s",
			err, output.String(), ReadLogTail(n.Containerd.LogPath))
	}
	return nil
}
