package allocation

import (
	"fmt"
	"strconv"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

const (
	milliCPUsPerCPU = 1000
	// maxBoundMemoryPercent is how much of a NUMA node's memory the containers that are
	// bound to it can have as limits. The remainder is for the kernel and system daemons.
	maxBoundMemoryPercent = 90
)

// CPUSetUpdate sets cpuset.cpus and cpuset.mems of the container with ID. An empty Mems is left unchanged.
type CPUSetUpdate struct{ ID, CPUs, Mems string }

// sharedPool has the CPUs that are not exclusive to a running container.
type sharedPool struct {
	cpus cpuset.CPUSet
	// cpuList caches cpus.String().
	cpuList string
	// upToDate is false from a change of the exclusive CPUs until the resulting updates are returned to the runtime.
	upToDate bool
	// enforced is set once any container has had exclusive CPUs. Until then, the cpusets
	// of unpinned containers are left unchanged, because another plugin may manage them.
	enforced bool
}

// isPinned reports whether the manager restricts container to the CPUs that are local to its GPUs.
func (m *Manager) isPinned(container *containerState) bool {
	if m.config.PinningDisabled || m.config.StaticCPUManager || container.hasExternalCPUSet {
		return false
	}
	return container.hasAllocation() && container.podState.pod.GPURequest.Mode != gpualloc.ModeNone
}

// allocateExclusiveCPUs selects the exclusive CPUs and the memory node of a container that has an allocation,
// preferring the allocation's previous exclusive CPUs. It returns the value for AllocationResult.CPUWarning.
func (m *Manager) allocateExclusiveCPUs(container *containerState) string {
	allocation := container.getAllocation()
	previousCPUs := allocation.exclusiveCPUSet
	allocation.exclusiveCPUSet = cpuset.CPUSet{}
	if container.podState.pod.GPURequest.Mode == gpualloc.ModeNone || m.config.PinningDisabled {
		return ""
	}
	if !m.isPinned(container) {
		return "CPUs not pinned: kubelet's static CPU manager or another NRI plugin sets the cpuset"
	}
	request := m.buildCPURequest(container, previousCPUs)
	cpus, outcome := m.cpuAllocator.ApplyPolicy(request)
	if outcome == cpualloc.OutcomeLocalityUnknown {
		return "CPUs not pinned: the NUMA node of the allocated GPUs is unknown"
	}
	allocation.exclusiveCPUSet = cpus
	m.bindMemory(container, allocation.gpuSet)
	switch outcome {
	case cpualloc.OutcomeInsufficientCPUs:
		return fmt.Sprintf("CPUs shared: too few are free to allocate %d exclusive CPUs", request.ExclusiveCPUCount)
	case cpualloc.OutcomeExclusiveRemote:
		remoteCPUs := cpus.Difference(m.cpuAllocator.GetLocalCPUs(allocation.gpuSet))
		return fmt.Sprintf("CPUs %s are on another NUMA node: too few CPUs local to the GPUs are free", remoteCPUs)
	}
	return ""
}

// buildCPURequest returns the input of the pinning policy for a pinned container.
// Only a container of a Guaranteed pod with an integer CPU request gets exclusive CPUs.
func (m *Manager) buildCPURequest(container *containerState, previousCPUs cpuset.CPUSet) cpualloc.Request {
	request := cpualloc.Request{
		GPUs:     container.getAllocation().gpuSet,
		Reserved: m.config.ReservedCPUs,
		Previous: previousCPUs,
	}
	// Even in a Guaranteed pod, the limit exceeds MilliCPU with pod-level
	// resources, or if the request is above the 256 CPUs that cpu.shares can express.
	hasIntegerCPUs := container.MilliCPU%milliCPUsPerCPU == 0 && container.MilliCPULimit <= container.MilliCPU
	if container.podState.pod.Guaranteed && hasIntegerCPUs {
		request.ExclusiveCPUCount = container.MilliCPU / milliCPUsPerCPU
		request.Allocated = m.getConcurrentExclusiveCPUs(container)
	}
	return request
}

// getConcurrentExclusiveCPUs returns the exclusive CPUs of all containers that can run concurrently with container.
// That includes containers that are waiting for a restart, although their CPUs are temporarily in the shared pool.
func (m *Manager) getConcurrentExclusiveCPUs(container *containerState) cpuset.CPUSet {
	containerIndex := container.podState.pod.FindContainerIndex(container.Name)
	var cpuSets []cpuset.CPUSet
	for _, state := range m.podStates {
		for i, allocation := range state.allocations {
			if allocation.exclusiveCPUSet.IsEmpty() {
				continue
			}
			if state != container.podState || state.pod.CanRunConcurrently(i, containerIndex) {
				cpuSets = append(cpuSets, allocation.exclusiveCPUSet)
			}
		}
	}
	return cpuset.New().Union(cpuSets...)
}

// bindMemory sets the Mems of a numa-strict container to the NUMA node of its GPUs if the container's memory
// limit fits there, and removes the binding if it no longer fits. A binding causes an OOM kill when that node
// is full, whereas an unbound container on local CPUs still gets local pages by first-touch allocation.
func (m *Manager) bindMemory(container *containerState, gpuSet topology.GPUSet) {
	nodeIDs := m.machine.ListNUMANodeIDs(gpuSet)
	isNUMAStrict := container.podState.pod.GPURequest.Mode == gpualloc.ModeNUMAStrict
	if !isNUMAStrict || len(nodeIDs) != 1 || len(m.machine.NUMANodes) < 2 {
		return
	}
	// A binding would exclude the NUMA nodes that represent GPU memory.
	if m.machine.FilterGPUs(func(gpu topology.GPU) bool { return gpu.MemoryIsNUMA }) != 0 {
		return
	}
	localMems := strconv.Itoa(nodeIDs[0])
	boundMiB := container.MemoryMiB
	for _, other := range m.containers {
		if other != container && other.Mems == localMems {
			boundMiB += other.MemoryMiB
		}
	}
	maxBoundMiB := m.machine.GetNUMANode(nodeIDs[0]).MemoryMiB * maxBoundMemoryPercent / 100
	switch {
	case container.MemoryMiB > 0 && boundMiB <= maxBoundMiB:
		container.Mems = localMems
	case container.Mems == localMems:
		container.Mems = formatAllMemoryNodes(m.machine)
	}
}

// formatAllMemoryNodes returns the cpuset.mems value that lists every NUMA node that has memory.
func formatAllMemoryNodes(machine *topology.Machine) string {
	var nodeIDs []int
	for _, node := range machine.NUMANodes {
		if node.MemoryMiB > 0 {
			nodeIDs = append(nodeIDs, node.ID)
		}
	}
	return cpuset.New(nodeIDs...).String()
}

// updateCPUSets sets the CPUs of newContainer, which can be nil. If the
// shared pool has changed, it returns the updates for the other containers.
func (m *Manager) updateCPUSets(newContainer *containerState) []CPUSetUpdate {
	if m.config.StaticCPUManager {
		return nil
	}
	var updates []CPUSetUpdate
	if !m.sharedPool.upToDate || (newContainer != nil && newContainer.hasExclusiveCPUs()) {
		updates = m.recomputeSharedPool(newContainer)
	}
	if newContainer != nil {
		newContainer.CPUs = m.computeCPUSet(newContainer)
	}
	return updates
}

// recomputeSharedPool recomputes the shared pool and the cpuset of every container
// except excluded, which can be nil. It returns an update for each changed cpuset.
func (m *Manager) recomputeSharedPool(excluded *containerState) []CPUSetUpdate {
	var exclusiveCPUSets []cpuset.CPUSet
	for _, container := range m.containers {
		if container.hasExclusiveCPUs() {
			exclusiveCPUSets = append(exclusiveCPUSets, container.getAllocation().exclusiveCPUSet)
			m.sharedPool.enforced = true
		}
	}
	m.sharedPool.cpus = m.cpuAllocator.AllCPUs().Difference(cpuset.New().Union(exclusiveCPUSets...))
	m.sharedPool.cpuList = m.sharedPool.cpus.String()
	m.sharedPool.upToDate = true

	var updates []CPUSetUpdate
	for _, container := range m.containers {
		cpus := m.computeCPUSet(container)
		if container == excluded || cpus == container.CPUs {
			continue
		}
		container.CPUs = cpus
		container.needsCPUSetResync = container.starting
		updates = append(updates, CPUSetUpdate{ID: container.ID, CPUs: cpus})
	}
	return updates
}

// computeCPUSet returns the desired cpuset.cpus of container for the current shared pool.
func (m *Manager) computeCPUSet(container *containerState) string {
	allocation := container.getAllocation()
	switch {
	case container.hasExternalCPUSet || container.ExternalPodKey != "":
		return container.CPUs
	case container.hasExclusiveCPUs():
		return allocation.exclusiveCPUSet.String()
	case m.isPinned(container) && !m.cpuAllocator.GetLocalCPUs(allocation.gpuSet).IsEmpty():
		usableCPUs := m.sharedPool.cpus
		if !m.config.ReservedCPUs.IsEmpty() && !usableCPUs.IsSubsetOf(m.config.ReservedCPUs) {
			usableCPUs = usableCPUs.Difference(m.config.ReservedCPUs)
		}
		cpuCount := (max(container.MilliCPU, container.MilliCPULimit) + milliCPUsPerCPU - 1) / milliCPUsPerCPU
		return m.cpuAllocator.SelectSharedCPUs(allocation.gpuSet, cpuCount, usableCPUs).String()
	case m.sharedPool.enforced:
		return m.sharedPool.cpuList
	}
	return container.CPUs
}

// ResizeContainer applies an in-place resize. A MilliCPU or MemoryMiB of 0 in limits leaves that resource unchanged.
// If the manager controls the cpuset of the resized container, that container's update is the last in the result.
func (m *Manager) ResizeContainer(containerID string, limits Limits) []CPUSetUpdate {
	m.mu.Lock()
	defer m.mu.Unlock()
	container := m.containers[containerID]
	if container == nil || container.hasExternalCPUSet || m.config.StaticCPUManager {
		return nil
	}
	if limits.MilliCPU > 0 {
		container.MilliCPU = limits.MilliCPU
		container.MilliCPULimit = limits.MilliCPULimit
	}
	if limits.MemoryMiB > 0 {
		container.MemoryMiB = limits.MemoryMiB
	}
	var updates []CPUSetUpdate
	if m.isPinned(container) {
		allocation := container.getAllocation()
		previousCPUs := allocation.exclusiveCPUSet
		m.allocateExclusiveCPUs(container)
		if !previousCPUs.Equals(allocation.exclusiveCPUSet) {
			updates = m.recomputeSharedPool(container)
			m.notifyListeners()
		}
	}
	container.CPUs = m.computeCPUSet(container)
	if container.CPUs != "" {
		updates = append(updates, CPUSetUpdate{ID: containerID, CPUs: container.CPUs, Mems: container.Mems})
	}
	return updates
}
