package main

import (
	"context"
	"encoding/json"
	"log"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// creationDelay is the time that the agent and containerd have to finish processing the previous container.
const creationDelay = 110 * time.Millisecond

// containerCreator repeatedly creates the container of a running pod through CRI, while kubelet is stopped.
type containerCreator struct {
	client runtimeapi.RuntimeServiceClient
	// runningContainerID is a container that runs throughout the benchmark and is not measured.
	runningContainerID string
}

func newContainerCreator(
	ctx context.Context, client runtimeapi.RuntimeServiceClient, runningPodName string,
) *containerCreator {
	return &containerCreator{client: client, runningContainerID: findContainer(ctx, client, runningPodName).GetId()}
}

// findContainer returns the only container of the named pod.
func findContainer(ctx context.Context, client runtimeapi.RuntimeServiceClient, podName string) *runtimeapi.Container {
	filter := &runtimeapi.ContainerFilter{LabelSelector: map[string]string{"io.kubernetes.pod.name": podName}}
	return must(client.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})).GetContainers()[0]
}

// containerInfo is the "info" value of containerd's verbose ContainerStatus response.
type containerInfo struct {
	Config      *runtimeapi.ContainerConfig
	RuntimeSpec struct {
		Mounts []struct{ Destination string }
		Linux  struct{ Devices []struct{ Path string } }
	}
}

func (c *containerCreator) inspectContainer(ctx context.Context, containerID string) containerInfo {
	request := &runtimeapi.ContainerStatusRequest{ContainerId: containerID, Verbose: true}
	status := must(c.client.ContainerStatus(ctx, request))
	var info containerInfo
	panicOnError(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	return info
}

func (c *containerCreator) getSandboxConfig(ctx context.Context, sandboxID string) *runtimeapi.PodSandboxConfig {
	request := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandboxID, Verbose: true}
	status := must(c.client.PodSandboxStatus(ctx, request))
	var info struct{ Config *runtimeapi.PodSandboxConfig }
	panicOnError(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	return info.Config
}

// stopAndBuildRequest stops the named pod's container, and returns the
// request with which kubelet created it, with the attempt number incremented.
func (c *containerCreator) stopAndBuildRequest(ctx context.Context, podName string) *runtimeapi.CreateContainerRequest {
	container := findContainer(ctx, c.client, podName)
	must(c.client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.GetId()}))
	sandboxConfig := c.getSandboxConfig(ctx, container.GetPodSandboxId())
	config := c.inspectContainer(ctx, container.GetId()).Config
	config.Metadata.Attempt++
	return &runtimeapi.CreateContainerRequest{
		PodSandboxId:  container.GetPodSandboxId(),
		Config:        config,
		SandboxConfig: sandboxConfig,
	}
}

// measureCreations creates and removes a container sampleCount times, and returns the latency of each creation.
func (c *containerCreator) measureCreations(
	ctx context.Context, request *runtimeapi.CreateContainerRequest, sampleCount int,
) samples {
	var latencies samples
	for i := range sampleCount {
		time.Sleep(creationDelay)
		var containerID string
		latencies.measureCall(func() { containerID = must(c.client.CreateContainer(ctx, request)).GetContainerId() })
		if i == sampleCount-1 {
			c.verifyCDIEdits(ctx, containerID)
		}
		must(c.client.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: containerID}))
	}
	return latencies
}

// verifyCDIEdits panics unless the container has the mounts and device nodes
// of the padded CDI spec. It ensures that all variants do the same work.
func (c *containerCreator) verifyCDIEdits(ctx context.Context, containerID string) {
	spec := c.inspectContainer(ctx, containerID).RuntimeSpec
	mountCount := 0
	for _, mount := range spec.Mounts {
		if strings.HasPrefix(mount.Destination, libraryDirectory) {
			mountCount++
		}
	}
	expectedDeviceCount := len(listControlDevices()) + gpusPerContainer
	if mountCount != driverMountCount || len(spec.Linux.Devices) != expectedDeviceCount {
		log.Panicf("container %s has %d driver mounts and the devices %v, expected %d mounts and %d devices",
			containerID, mountCount, spec.Linux.Devices, driverMountCount, expectedDeviceCount)
	}
}

// disconnectPlugin calls disconnect, and then sends an empty resource update,
// because containerd removes a disconnected plugin only at its next NRI event.
func (c *containerCreator) disconnectPlugin(ctx context.Context, disconnect func()) {
	disconnect()
	time.Sleep(50 * time.Millisecond)
	must(c.client.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: c.runningContainerID,
		Linux:       &runtimeapi.LinuxContainerResources{},
	}))
}

// checkRuntimeReady returns an error until a restarted containerd has recovered its containers.
func (c *containerCreator) checkRuntimeReady(ctx context.Context) error {
	_, err := c.client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.runningContainerID})
	return err
}
