// Package nri implements the NRI plugins that apply the decisions of an allocation.Manager to containers.
//
// containerd holds a node-wide lock during each NRI request, and disconnects a plugin that does not
// respond within two seconds. Hooks therefore do no hardware discovery and no writes. They update other
// containers only through their responses, because an unsolicited update can deadlock containerd.
package nri

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

const (
	// podFetchTimeout keeps a CreateContainer request that calls FetchPod within containerd's request timeout.
	podFetchTimeout = 700 * time.Millisecond
	// criRequestTimeout limits each call to Plugin.Runtime.
	criRequestTimeout = time.Minute
	// configSourceAnnotation is set by kubelet on each sandbox. Its value is "api" except for static pods.
	configSourceAnnotation = "kubernetes.io/config.source"
)

// Plugin is the NRI plugin apis.PluginName, which injects GPUs and NICs into containers and sets their cpusets.
type Plugin struct {
	Options
	Manager   *allocation.Manager
	Pods      podFetcher
	Runtime   containerRuntime
	Conflicts conflictDetector
	Events    record.EventRecorder
	Metrics   metricsRecorder
	// OnSynchronized is called at the end of each Synchronize request.
	OnSynchronized func()
}

// metricsRecorder records the plugin's Prometheus metrics.
type metricsRecorder interface {
	RecordDecision(mode gpualloc.Mode, outcome apis.Outcome)
	StartHookTimer(hookName string) (stopTimer func())
}

// podFetcher adds a pod that the informer has not delivered yet to the allocation.Manager.
type podFetcher interface {
	FetchPod(ctx context.Context, namespace, name string, uid types.UID) error
}

// containerRuntime is a CRI client. Each call causes an NRI request, which
// needs containerd's NRI lock, so a hook must make it in a separate goroutine.
type containerRuntime interface {
	StopContainer(ctx context.Context, containerID string) error
	// TriggerContainerUpdate makes the runtime send an UpdateContainer request for the container.
	TriggerContainerUpdate(ctx context.Context, containerID string) error
}

// conflictDetector detects other GPU allocators on the node, such as NVIDIA's device plugin.
type conflictDetector interface {
	HasConflict() bool
	HasDevicePluginAllocation(podUID types.UID) bool
}

// CreateContainer commits the container's allocation, and returns its adjustment and the cpuset
// updates of other containers. An error fails the creation of the container, which kubelet retries.
func (p *Plugin) CreateContainer(
	ctx context.Context, pod *api.PodSandbox, container *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	stopTimer := p.Metrics.StartHookTimer("CreateContainer")
	defer stopTimer()
	requiresPlugin := podinfo.RequiresPlugin(pod.GetAnnotations())
	// Only GPU pods fail closed: other pods must start during an API server outage.
	if err := p.fetchPodIfUnknown(ctx, pod); err != nil && requiresPlugin {
		return nil, nil, fmt.Errorf("gpu-affinity cannot read the pod's GPU request from the API server: %w", err)
	}
	request := convertContainer(pod, container)
	usesDevicePlugin := p.isAllocatedByDevicePlugin(request, requiresPlugin)
	if usesDevicePlugin {
		request.ExternalPodKey = formatPodKey(pod)
	}
	result, err := p.Manager.AllocateContainer(request)
	if err != nil {
		go p.reportAllocationError(result.Pod, container.GetName(), err)
		return nil, nil, fmt.Errorf("gpu-affinity: %w", err)
	}
	updates := convertCPUSetUpdates(result.CPUSetUpdates)
	if request.ExternalPodKey != "" && !requiresPlugin {
		return nil, updates, nil
	}
	if result.GPUs != nil {
		go p.reportAllocation(container.GetName(), result)
	}
	adjustment := &api.ContainerAdjustment{}
	// A device plugin injects its GPUs through NVIDIA_VISIBLE_DEVICES, which buildAdjustment would overwrite.
	if !usesDevicePlugin {
		adjustment = p.buildAdjustment(pod, container, result)
	}
	// The adjustment validator requires the annotation on every container of a GPU pod, even one without GPUs.
	if result.GPUs != nil || requiresPlugin || result.HasExternalCPUSet {
		err = addAllocationAnnotation(adjustment, container.GetId(), result)
	}
	return adjustment, updates, err
}

// fetchPodIfUnknown gets the pod from the API server if Manager does not have it. It skips
// static pods, because the API server itself may be the static pod that is starting.
func (p *Plugin) fetchPodIfUnknown(ctx context.Context, pod *api.PodSandbox) error {
	uid := types.UID(pod.GetUid())
	if pod.GetAnnotations()[configSourceAnnotation] != "api" || p.Manager.HasBoundPod(uid) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, podFetchTimeout)
	defer cancel()
	return p.Pods.FetchPod(ctx, pod.GetNamespace(), pod.GetName(), uid)
}

// isAllocatedByDevicePlugin reports whether a new container requests GPUs and gets them from a device plugin.
func (p *Plugin) isAllocatedByDevicePlugin(container allocation.Container, requiresPlugin bool) bool {
	if !p.Manager.HasGPURequest(container.PodUID, container.Name) {
		return false
	}
	if !requiresPlugin {
		return p.Conflicts.HasConflict() || p.Conflicts.HasDevicePluginAllocation(container.PodUID)
	}
	// An external container blocks allocation, so the pod's GPUs cannot have been allocated again since it started.
	return p.Manager.HasExternalContainer(container.PodUID) && p.Conflicts.HasDevicePluginAllocation(container.PodUID)
}

// PostStartContainer reapplies the container's cpuset if it changed between creation
// and start, because a container that is starting can miss a cpuset update.
func (p *Plugin) PostStartContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) error {
	needsCPUSetResync := p.Manager.MarkContainerStarted(container.GetId())
	if needsCPUSetResync {
		go p.resyncCPUSet(formatPodKey(pod), container.GetId())
	}
	return nil
}

// resyncCPUSet triggers an UpdateContainer request, whose response sets the container's current cpuset.
func (p *Plugin) resyncCPUSet(podKey, containerID string) {
	ctx, cancel := context.WithTimeout(context.Background(), criRequestTimeout)
	defer cancel()
	if err := p.Runtime.TriggerContainerUpdate(ctx, containerID); err != nil {
		logrus.WithError(err).WithFields(logrus.Fields{"pod": podKey, "containerID": containerID}).
			Warn("failed to trigger a cpuset update for a started container")
	}
}

// UpdateContainer recomputes cpusets after an in-place resize of the container.
func (p *Plugin) UpdateContainer(
	_ context.Context, _ *api.PodSandbox, container *api.Container, resources *api.LinuxResources,
) ([]*api.ContainerUpdate, error) {
	stopTimer := p.Metrics.StartHookTimer("UpdateContainer")
	defer stopTimer()
	// An explicit cpuset in the request, such as one from kubelet's CPU manager, takes precedence.
	if resources.GetCpu().GetCpus() != "" {
		return nil, nil
	}
	updates := p.Manager.ResizeContainer(container.GetId(), convertLimits(resources))
	return convertCPUSetUpdates(updates), nil
}

// StopContainer records the container's exit, and returns its exclusive CPUs to the shared pool.
func (p *Plugin) StopContainer(
	_ context.Context, _ *api.PodSandbox, container *api.Container,
) ([]*api.ContainerUpdate, error) {
	stopTimer := p.Metrics.StartHookTimer("StopContainer")
	defer stopTimer()
	exitStatus := allocation.ExitFailed
	if container.GetStartedAt() == 0 {
		exitStatus = allocation.ExitNeverStarted
	} else if container.GetState() == api.ContainerState_CONTAINER_STOPPED && container.GetExitCode() == 0 {
		exitStatus = allocation.ExitSucceeded
	}
	updates := p.Manager.HandleContainerExit(container.GetId(), exitStatus)
	return convertCPUSetUpdates(updates), nil
}

// Synchronize restores the allocation state from the allocation annotations of the runtime's
// containers, and stops the containers that request GPUs but were created without them.
func (p *Plugin) Synchronize(
	_ context.Context, pods []*api.PodSandbox, containers []*api.Container,
) ([]*api.ContainerUpdate, error) {
	stopTimer := p.Metrics.StartHookTimer("Synchronize")
	defer stopTimer()
	runtimeContainers := convertRuntimeContainers(pods, containers)
	for i, container := range runtimeContainers {
		isUnallocated := !container.HasAnnotatedGPUs() && p.Manager.HasGPURequest(container.PodUID, container.Name)
		if isUnallocated && p.Conflicts.HasDevicePluginAllocation(container.PodUID) {
			runtimeContainers[i].ExternalPodKey = container.Namespace + "/" + container.PodName
		}
	}
	updates, containersWithoutGPUs := p.Manager.Synchronize(runtimeContainers)
	for _, container := range containersWithoutGPUs {
		go p.stopContainerWithoutGPUs(container)
	}
	p.OnSynchronized()
	return convertCPUSetUpdates(updates), nil
}

func (p *Plugin) stopContainerWithoutGPUs(container allocation.RuntimeContainer) {
	pod := &podinfo.Pod{Namespace: container.Namespace, Name: container.PodName, UID: container.PodUID}
	p.reportStartedWithoutGPUs(pod, container.Name)
	ctx, cancel := context.WithTimeout(context.Background(), criRequestTimeout)
	defer cancel()
	if err := p.Runtime.StopContainer(ctx, container.ID); err != nil {
		logrus.WithError(err).WithFields(logrus.Fields{"pod": pod.Key(), "containerID": container.ID}).
			Warn("failed to stop a container that started without its GPUs")
	}
}
