// Package allocationtest simulates kubelet and the container runtime for tests of an allocation.Manager.
package allocationtest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// Node is a Manager together with the state that survives an agent restart: API pods and runtime containers.
type Node struct {
	*allocation.Manager
	Pods map[types.UID]podinfotest.Pod
	// Containers has the containers that have not stopped, keyed by ID, with all cpuset updates applied.
	Containers map[string]*Container

	t      testing.TB
	config allocation.Config
	// containerCount is the number of BuildContainerSpec calls. It makes container IDs unique.
	containerCount int
}

// Container is a runtime container together with the result of its AllocateContainer call.
type Container struct {
	allocation.RuntimeContainer
	Result allocation.AllocationResult
}

// New returns a Node without pods whose machine is the preset presetName.
func New(t testing.TB, presetName string, config allocation.Config) *Node {
	return &Node{
		Manager:    allocation.NewManager(presets.NewMachine(presetName), config),
		Pods:       map[types.UID]podinfotest.Pod{},
		Containers: map[string]*Container{},
		t:          t,
		config:     config,
	}
}

// AddPods adds or updates pods in the API and passes them to the manager.
func (n *Node) AddPods(pods ...podinfotest.Pod) {
	for _, pod := range pods {
		n.Pods[pod.UID] = pod
		n.SetPod(pod.ToPodInfo())
	}
}

// DeletePod removes a pod from the API without stopping its containers.
func (n *Node) DeletePod(pod podinfotest.Pod) {
	delete(n.Pods, pod.UID)
	n.RemovePod(pod.ToPodInfo())
}

// BuildContainerSpec returns the runtime's description of a new instance of a pod's container.
func (n *Node) BuildContainerSpec(pod podinfotest.Pod, containerName string) allocation.Container {
	n.containerCount++
	container := allocation.Container{
		ID:     fmt.Sprintf("%s/%s#%d", pod.Name, containerName, n.containerCount),
		Name:   containerName,
		PodUID: pod.UID,
	}
	for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if spec.Name != containerName {
			continue
		}
		milliCPU := int(spec.Resources.Limits.Cpu().MilliValue())
		container.Limits = allocation.Limits{
			MilliCPU:      milliCPU,
			MilliCPULimit: milliCPU,
			MemoryMiB:     int(spec.Resources.Limits.Memory().Value() >> 20),
		}
	}
	return container
}

// CreateContainer creates a container without starting it.
func (n *Node) CreateContainer(spec allocation.Container) (*Container, error) {
	result, err := n.AllocateContainer(spec)
	if err != nil {
		return nil, err
	}
	pod := n.Pods[spec.PodUID]
	container := &Container{
		Container:  spec,
		Namespace:  pod.Namespace,
		PodName:    pod.Name,
		Allocation: new(result.Allocation),
		Starting:   true,
		Result:     result,
	}
	container.HasExternalCPUSet = result.HasExternalCPUSet
	n.ApplyCPUSetUpdates(result.CPUSetUpdates)
	n.Containers[container.ID] = container
	n.ApplyCPUSetUpdates([]allocation.CPUSetUpdate{{ID: container.ID, CPUs: result.CPUs, Mems: result.Mems}})
	return container, nil
}

// TryStartContainer creates and starts a container, or returns the allocation error.
func (n *Node) TryStartContainer(pod podinfotest.Pod, containerName string) (*Container, error) {
	container, err := n.CreateContainer(n.BuildContainerSpec(pod, containerName))
	if err != nil {
		return nil, err
	}
	container.Starting = false
	n.MarkContainerStarted(container.ID)
	return container, nil
}

// StartContainer creates and starts a container, and fails the test on an allocation error.
func (n *Node) StartContainer(pod podinfotest.Pod, containerName string) *Container {
	n.t.Helper()
	container, err := n.TryStartContainer(pod, containerName)
	require.NoError(n.t, err)
	return container
}

// RunPod adds a pod and starts its first app container.
func (n *Node) RunPod(pod podinfotest.Pod) *Container {
	n.t.Helper()
	n.AddPods(pod)
	return n.StartContainer(pod, pod.Spec.Containers[0].Name)
}

// ResizeInPlace sets a container's CPU request and limit to milliCPU, in the runtime and in the manager.
func (n *Node) ResizeInPlace(container *Container, milliCPU int) {
	container.MilliCPU = milliCPU
	container.MilliCPULimit = milliCPU
	updates := n.ResizeContainer(container.ID, container.Limits)
	n.ApplyCPUSetUpdates(updates)
}

// StopContainer removes a container from the runtime and reports exitStatus to the manager.
func (n *Node) StopContainer(container *Container, exitStatus allocation.ExitStatus) {
	delete(n.Containers, container.ID)
	updates := n.HandleContainerExit(container.ID, exitStatus)
	n.ApplyCPUSetUpdates(updates)
}

// TerminatePod stops container and deletes its pod.
func (n *Node) TerminatePod(container *Container) {
	n.StopContainer(container, allocation.ExitFailed)
	n.DeletePod(n.Pods[container.PodUID])
}

// ApplyCPUSetUpdates updates the cpusets of Containers. As in the runtime, an empty field is left unchanged.
func (n *Node) ApplyCPUSetUpdates(updates []allocation.CPUSetUpdate) {
	for _, update := range updates {
		container := n.Containers[update.ID]
		if container == nil {
			continue
		}
		if update.CPUs != "" {
			container.CPUs = update.CPUs
		}
		if update.Mems != "" {
			container.Mems = update.Mems
		}
	}
}

// GetCPUs returns the container's current cpuset, or all CPUs if it has none.
func (n *Node) GetCPUs(container *Container) cpuset.CPUSet {
	if container.CPUs == "" {
		return n.Machine().AllCPUs()
	}
	cpus, err := cpuset.Parse(container.CPUs)
	require.NoError(n.t, err)
	return cpus
}

// RestartAgent replaces the manager with a new one, which it restores from checkpoint,
// unless that is nil, and from the runtime. It returns the containers that must be stopped.
func (n *Node) RestartAgent(checkpoint *allocation.Checkpoint) []allocation.RuntimeContainer {
	n.Manager = allocation.NewManager(n.Machine(), n.config)
	if checkpoint != nil {
		// The checkpoint passes through JSON, as it does between two agents.
		encoded, err := json.Marshal(checkpoint)
		require.NoError(n.t, err)
		var decoded allocation.Checkpoint
		require.NoError(n.t, json.Unmarshal(encoded, &decoded))
		n.RestoreCheckpoint(decoded)
	}
	for _, uid := range slices.Sorted(maps.Keys(n.Pods)) {
		n.SetPod(n.Pods[uid].ToPodInfo())
	}
	return n.ReconnectRuntime()
}

// ReconnectRuntime synchronizes the manager with Containers, and returns the containers that must be stopped.
func (n *Node) ReconnectRuntime() []allocation.RuntimeContainer {
	var runtimeContainers []allocation.RuntimeContainer
	for _, id := range slices.Sorted(maps.Keys(n.Containers)) {
		runtimeContainers = append(runtimeContainers, n.Containers[id].RuntimeContainer)
	}
	updates, containersWithoutGPUs := n.Synchronize(runtimeContainers)
	n.ApplyCPUSetUpdates(updates)
	return containersWithoutGPUs
}

// SetUnhealthyGPUs gives the GPUs at gpuIndexes the fault "Xid 79", and marks all other GPUs healthy.
func (n *Node) SetUnhealthyGPUs(gpuIndexes ...int) {
	machine := n.Machine().Clone()
	for i := range machine.GPUs {
		machine.GPUs[i].Fault = ""
		if slices.Contains(gpuIndexes, i) {
			machine.GPUs[i].Fault = "Xid 79"
		}
	}
	n.SetMachine(machine)
}

// RunPodOnGPUs runs a new pod on exactly the GPUs at gpuIndexes.
func (n *Node) RunPodOnGPUs(podName string, gpuIndexes ...int) *Container {
	n.t.Helper()
	return n.RunPod(n.RestrictToGPUs(podinfotest.NewGPUPod(podName, len(gpuIndexes)), gpuIndexes...))
}

// RestrictToGPUs annotates pod so that only the GPUs at gpuIndexes are eligible for it.
func (n *Node) RestrictToGPUs(pod podinfotest.Pod, gpuIndexes ...int) podinfotest.Pod {
	uuids := n.Machine().ListUUIDs(topology.NewGPUSet(gpuIndexes...))
	return pod.WithAnnotation(apis.AnnotationIncludeUUIDs, strings.Join(uuids, ","))
}

// GetPodStatus returns the pod's status in the current snapshot, or the zero value if it has none.
func (n *Node) GetPodStatus(pod podinfotest.Pod) allocation.PodStatus {
	for _, status := range n.GetSnapshot().Pods {
		if status.Pod.UID == pod.UID {
			return status
		}
	}
	return allocation.PodStatus{}
}

// GetPodGPUs returns the GPUs of the pod's reserved and committed allocations.
func (n *Node) GetPodGPUs(pod podinfotest.Pod) topology.GPUSet {
	var gpus topology.GPUSet
	for _, containerAllocation := range n.GetPodStatus(pod).Allocations {
		gpus |= containerAllocation.Indexes
	}
	return gpus
}

// NewPinnedPod returns a Guaranteed pod in topology mode numa, whose container is eligible for exclusive CPUs.
func NewPinnedPod(name string, gpuCount, cpuCount int, extraLimits ...podinfotest.Limit) podinfotest.Pod {
	limits := append(slices.Clip(extraLimits), podinfotest.NewLimit(v1.ResourceCPU, cpuCount))
	return podinfotest.NewGPUPod(name, gpuCount, limits...).WithTopologyMode("numa").WithGuaranteedQoS()
}
