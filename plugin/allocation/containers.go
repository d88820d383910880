package allocation

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Container is the runtime's description of a container.
type Container struct {
	ID, Name string
	PodUID   types.UID
	// ExternalPodKey is the pod's namespace/name if another allocator allocated the container's GPUs, else empty.
	ExternalPodKey string
	Limits
	// CPUs and Mems are the current cpuset.cpus and cpuset.mems. They are empty if unrestricted.
	CPUs, Mems string
}

// parseCPUs returns the container's current cpuset, which is empty if CPUs is unset or invalid.
func (c Container) parseCPUs() cpuset.CPUSet {
	cpus, _ := cpuset.Parse(c.CPUs)
	return cpus
}

// Limits are the resources of a container that an in-place resize can change.
type Limits struct {
	// MilliCPU is the CPU request and MilliCPULimit is the CPU limit. Each is 0 if it is not set.
	MilliCPU, MilliCPULimit int
	MemoryMiB               int
}

// containerState is the manager's record of a container that has not stopped.
type containerState struct {
	Container
	// podState is nil if the container's pod requests no GPUs.
	podState *podState
	// hasExternalCPUSet is set if kubelet or another plugin set the cpuset at creation. The manager does not change it.
	hasExternalCPUSet bool
	// hasUnreadableAnnotation is set if the allocation annotation does not identify the container's GPUs to
	// this release. ExternalPodKey is then set too, because any GPU of the node can be in use.
	hasUnreadableAnnotation bool
	// starting is set from creation until MarkContainerStarted.
	starting bool
	// needsCPUSetResync is set if a cpuset update was sent while starting was set, so the runtime may have dropped it.
	needsCPUSetResync bool
}

// containerKey identifies a container across restarts, which change its ID.
type containerKey struct {
	podUID        types.UID
	containerName string
}

// getAllocation returns the container's committed allocation, or nil if it has none.
func (c *containerState) getAllocation() *allocationState {
	if c.podState == nil || c.ExternalPodKey != "" {
		return nil
	}
	containerIndex := c.podState.pod.FindContainerIndex(c.Name)
	if containerIndex < 0 || !c.podState.allocations[containerIndex].committed {
		return nil
	}
	return &c.podState.allocations[containerIndex]
}

func (c *containerState) hasAllocation() bool {
	return c.getAllocation() != nil
}

func (c *containerState) hasExclusiveCPUs() bool {
	allocation := c.getAllocation()
	return allocation != nil && !allocation.exclusiveCPUSet.IsEmpty()
}

// AllocationResult has the devices and the cpuset of a new container.
type AllocationResult struct {
	Allocation
	// Pod is nil if the pod requests no GPUs, or if another allocator allocated the container's GPUs.
	Pod *podinfo.Pod
	// Indexes has the indexes of GPUs on the current machine.
	Indexes topology.GPUSet
	// NICs has the names of the NICs near the GPUs, if the pod requests NICs.
	NICs []string
	// Reason explains the GPU selection to the user.
	Reason string
	// EnforceMemoryLimit is set if the driver must limit the container to MemoryMiB on each GPU.
	EnforceMemoryLimit bool
	// CPUs and Mems are the cpuset.cpus and cpuset.mems to set. An empty value is left unchanged.
	CPUs, Mems string
	// HasExternalCPUSet is set if kubelet or another plugin has set the cpuset, which the manager then never changes.
	HasExternalCPUSet bool
	// CPUWarning explains why the CPUs do not satisfy the pod's topology mode. It is empty if they do.
	CPUWarning string
	// CPUSetUpdates are the updates for other containers.
	CPUSetUpdates []CPUSetUpdate
}

// AllocateContainer returns the GPUs and the cpuset of a container that
// the runtime is creating. If it returns an error, the container must not start.
func (m *Manager) AllocateContainer(spec Container) (AllocationResult, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	container := &containerState{
		Container:         spec,
		podState:          m.ensurePodState(spec.PodUID),
		hasExternalCPUSet: spec.CPUs != "" || spec.Mems != "",
		starting:          true,
	}
	result := AllocationResult{HasExternalCPUSet: container.hasExternalCPUSet}
	m.recordExternalAllocation(container)
	if container.podState != nil && spec.ExternalPodKey == "" {
		result.Pod = container.podState.pod
		if err := m.commitAllocations(container); err != nil {
			return result, err
		}
	}
	m.addContainer(container)
	if allocation := container.getAllocation(); allocation != nil {
		result.CPUWarning = m.allocateExclusiveCPUs(container)
		result.Allocation = allocation.toAllocation()
		result.Indexes = allocation.gpuSet
		result.Reason = allocation.reason
		result.EnforceMemoryLimit = allocation.MemoryMiB > 0 && !allocation.Trusted
		if result.Pod.GPURequest.NIC != gpualloc.NICNone {
			result.NICs = m.machine.ListNICNames(allocation.gpuSet)
		}
	}
	result.CPUSetUpdates = m.updateCPUSets(container)
	if !container.hasExternalCPUSet {
		result.CPUs = container.CPUs
		result.Mems = container.Mems
	}
	// Committing a reservation changes the checkpoint but not which GPUs are free, so change listeners are skipped.
	if result.GPUs != nil {
		callListeners(m.checkpointListeners)
	}
	return result, nil
}

func (m *Manager) addContainer(container *containerState) {
	m.containers[container.ID] = container
	if container.podState != nil {
		container.podState.containers = append(container.podState.containers, container)
	}
}

// removeContainers removes the pod's containers for which isStopped is true, and reports whether there were any.
// An init container's exclusive CPUs are released. Other containers keep theirs for their next restart.
func (m *Manager) removeContainers(state *podState, isStopped func(*containerState) bool) bool {
	var remaining []*containerState
	for _, container := range state.containers {
		if !isStopped(container) {
			remaining = append(remaining, container)
			continue
		}
		delete(m.containers, container.ID)
		if container.hasExclusiveCPUs() {
			m.sharedPool.upToDate = false
			if state.pod.Containers[state.pod.FindContainerIndex(container.Name)].IsInit {
				container.getAllocation().exclusiveCPUSet = cpuset.CPUSet{}
			}
		}
	}
	hasRemoved := len(remaining) < len(state.containers)
	state.containers = remaining
	return hasRemoved
}

// recordExternalAllocation records whether another allocator allocated the GPUs
// of container. It replaces the record of any earlier instance of the container.
func (m *Manager) recordExternalAllocation(container *containerState) {
	key := containerKey{podUID: container.PodUID, containerName: container.Name}
	switch {
	case container.ExternalPodKey != "":
		m.externalContainers[key] = container
		m.notifyListeners()
	case m.externalContainers[key] != nil:
		delete(m.externalContainers, key)
		m.notifyListeners()
	}
}

// HasExternalContainer reports whether a container of the pod has GPUs that the manager did not allocate.
func (m *Manager) HasExternalContainer(podUID types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key := range m.externalContainers {
		if key.podUID == podUID {
			return true
		}
	}
	return false
}

// MarkContainerStarted records that a container has started, and reports whether its cpuset
// must be sent again: the runtime drops updates for a container that it is still creating.
func (m *Manager) MarkContainerStarted(containerID string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	container := m.containers[containerID]
	if container == nil {
		return false
	}
	needsResync := container.needsCPUSetResync
	container.starting = false
	container.needsCPUSetResync = false
	return needsResync
}

// ExitStatus describes how a container stopped.
type ExitStatus uint8

const (
	// ExitNeverStarted is for a container that never ran. Kubelet creates it again under every restart policy.
	ExitNeverStarted ExitStatus = iota
	// ExitFailed is for a container that ran and is not known to have exited with code 0.
	ExitFailed
	// ExitSucceeded is for a container that exited with code 0.
	ExitSucceeded
)

// HandleContainerExit records that a container has stopped. It returns
// the updates that add its exclusive CPUs to the cpusets of other containers.
func (m *Manager) HandleContainerExit(containerID string, exitStatus ExitStatus) []CPUSetUpdate {
	m.mu.Lock()
	defer m.mu.Unlock()
	container := m.containers[containerID]
	if container == nil {
		return nil
	}
	delete(m.containers, containerID)
	state := container.podState
	if state != nil {
		m.removeContainers(state, func(other *containerState) bool { return other == container })
		isFinished := exitStatus == ExitSucceeded ||
			(exitStatus == ExitFailed && state.pod.RestartPolicy == v1.RestartPolicyNever)
		if isFinished && slices.Contains(state.pod.AppContainerNames, container.Name) {
			state.finishedContainers[container.Name] = true
		}
	}
	if state != nil || container.ExternalPodKey != "" {
		m.reconcileLocked()
	}
	return m.updateCPUSets(nil)
}
