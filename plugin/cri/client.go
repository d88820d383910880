// Package cri is a containerd client for the queries and container operations that CRI provides and NRI does not.
package cri

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Client calls the CRI runtime service. It connects on the first call.
type Client struct {
	connection     *grpc.ClientConn
	runtimeService runtimeapi.RuntimeServiceClient
}

// Info is the runtime's name and version, and the subset of its configuration that the preflight checks read.
type Info struct {
	Name    string
	Version string
	// EnableCDI is nil in containerd versions that have no enable_cdi setting and always enable CDI.
	EnableCDI      *bool    `json:"enableCDI"`
	CDIDirectories []string `json:"cdiSpecDirs"`
	Containerd     struct {
		DefaultRuntime string `json:"defaultRuntimeName"`
	} `json:"containerd"`
}

// New returns a client for the containerd socket at socketPath.
func New(socketPath string) (*Client, error) {
	connection, err := grpc.NewClient("unix://"+socketPath, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, fmt.Errorf("creating a CRI client for %s: %w", socketPath, err)
	}
	return &Client{connection: connection, runtimeService: runtimeapi.NewRuntimeServiceClient(connection)}, nil
}

// Close closes the gRPC connection.
func (c *Client) Close() { _ = c.connection.Close() }

// GetInfo returns the version and the active configuration of the running containerd process.
func (c *Client) GetInfo(ctx context.Context) (Info, error) {
	// The gRPC reconnection backoff grows to minutes while containerd is down, which would delay recovery.
	c.connection.ResetConnectBackoff()
	version, err := c.runtimeService.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return Info{}, err
	}
	status, err := c.runtimeService.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return Info{}, err
	}
	var info Info
	if config := status.GetInfo()["config"]; config != "" {
		if err := json.Unmarshal([]byte(config), &info); err != nil {
			return Info{}, fmt.Errorf("decoding the config in the CRI Status response: %w", err)
		}
	}
	info.Name = version.GetRuntimeName()
	info.Version = version.GetRuntimeVersion()
	return info, nil
}

// StopContainer kills a container without a grace period. It removes a container that has not started,
// because CRI's StopContainer has no effect on it and kubelet would still start it.
func (c *Client) StopContainer(ctx context.Context, containerID string) error {
	_, err := c.runtimeService.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: containerID})
	if err != nil {
		return err
	}
	response, err := c.runtimeService.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: containerID})
	if err != nil {
		return err
	}
	if response.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
		return nil
	}
	return c.removeContainer(ctx, containerID)
}

// TriggerContainerUpdate sends an empty UpdateContainerResources request. containerd then calls the
// UpdateContainer handler of each NRI plugin, which can return container updates in its response.
func (c *Client) TriggerContainerUpdate(ctx context.Context, containerID string) error {
	_, err := c.runtimeService.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: containerID,
		Linux:       &runtimeapi.LinuxContainerResources{},
	})
	return err
}

func (c *Client) removeContainer(ctx context.Context, containerID string) error {
	_, err := c.runtimeService.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: containerID})
	return err
}
