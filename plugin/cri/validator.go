package cri

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The chart sets checkAnnotationKey to checkAnnotationValue on the agent pod. The annotation makes a nonexistent
// NRI plugin, absentPluginName, required for the container checkContainerName, which is not in the pod spec.
const (
	checkContainerName   = "validator-check"
	absentPluginName     = checkContainerName + "-absent"
	checkAnnotationKey   = "required-plugins.noderesource.dev/container." + checkContainerName
	checkAnnotationValue = `["` + absentPluginName + `"]`
)

// ErrNoAgent means that the default validator cannot be checked, because no agent pod runs on the node.
var ErrNoAgent = errors.New("no gpu-affinity pod runs on this node")

// IsDefaultValidatorEnabled reports whether containerd rejects a container whose required NRI plugin is not
// connected. No API exposes that setting, and the configuration file can differ from the active configuration,
// so it attempts to create such a container in the agent pod.
func (c *Client) IsDefaultValidatorEnabled(ctx context.Context) (bool, error) {
	readyState := &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}
	sandboxes, err := c.runtimeService.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{State: readyState},
	})
	if err != nil {
		return false, err
	}
	// Any pod can set the annotation, and container creation in it can succeed or fail for unrelated reasons.
	// A rejection in any sandbox therefore takes precedence over a success, and a success over an error.
	resultErr := ErrNoAgent
	for _, sandbox := range sandboxes.GetItems() {
		if sandbox.GetAnnotations()[checkAnnotationKey] != checkAnnotationValue {
			continue
		}
		isRejected, err := c.isCheckContainerRejected(ctx, sandbox)
		if isRejected {
			return true, nil
		}
		if resultErr != nil {
			resultErr = err
		}
	}
	return false, resultErr
}

// isCheckContainerRejected reports whether creating checkContainerName in sandbox fails because absentPluginName
// is not connected. If the creation succeeds, it removes the container without starting it.
func (c *Client) isCheckContainerRejected(ctx context.Context, sandbox *runtimeapi.PodSandbox) (bool, error) {
	existing, err := c.runtimeService.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{PodSandboxId: sandbox.GetId()},
	})
	if err != nil || len(existing.GetContainers()) == 0 {
		return false, errors.Join(ErrNoAgent, err)
	}
	created, err := c.runtimeService.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId:  sandbox.GetId(),
		SandboxConfig: &runtimeapi.PodSandboxConfig{Metadata: sandbox.GetMetadata()},
		Config: &runtimeapi.ContainerConfig{
			// A random Attempt prevents a name conflict with the container of a concurrent doctor
			// command, or with one that was not removed before a crash.
			Metadata: &runtimeapi.ContainerMetadata{Name: checkContainerName, Attempt: rand.Uint32()},
			Image:    &runtimeapi.ImageSpec{Image: existing.GetContainers()[0].GetImageRef()},
			Command:  []string{"never-started"},
		},
	})
	if err == nil {
		return false, c.removeContainer(ctx, created.GetContainerId())
	}
	if strings.Contains(err.Error(), absentPluginName) {
		return true, nil
	}
	return false, fmt.Errorf("creating container %q in pod sandbox %s: %w", checkContainerName, sandbox.GetId(), err)
}
