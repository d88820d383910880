package allocation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Snapshot is a point-in-time copy of a Manager's allocation state.
type Snapshot struct {
	// Config is the manager's, except that BlockedReason is also set while a container has externally allocated GPUs.
	Config
	GPUAllocator *gpualloc.Allocator
	// FreeGPUs are the healthy GPUs that have no allocation. AllocatedGPUs can include unhealthy GPUs.
	FreeGPUs, AllocatedGPUs topology.GPUSet
	// RemainingCapacity has the part of each GPU that is available for shares, by GPU index.
	RemainingCapacity []Share
	// Pods lists the pods that request GPUs, sorted by namespace and name.
	// It omits the deleted and terminated pods whose GPUs are released.
	Pods []PodStatus
	// BoundPods lists every pod that is bound to the node and has not terminated.
	BoundPods []*podinfo.Pod
	// Claims lists the prepared claims, sorted by UID.
	Claims []Claim
}

// PodStatus is the allocation status of a pod that requests GPUs.
type PodStatus struct {
	Pod         *podinfo.Pod
	Allocations []ContainerAllocation
	// AllocationError is the reason why a pod with a pending allocation has no reservation.
	AllocationError error
	// CountedByScheduler is set while the scheduler counts the pod's requests against the node.
	CountedByScheduler bool
	// Released is set once the pod is terminal and its containers have stopped.
	Released bool
	// HasExternalGPUs is set if a container of the pod has GPUs that the manager neither allocated nor restored.
	HasExternalGPUs bool
}

// ContainerAllocation is the reserved or committed allocation of one container.
type ContainerAllocation struct {
	Allocation
	// Container is the container's name.
	Container string
	// Indexes has the indexes of GPUs on the current machine.
	Indexes topology.GPUSet
	// Committed is false for a reservation.
	Committed bool
}

// GetSnapshot returns the current allocation state.
func (m *Manager) GetSnapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	usage := m.computeUsage(func(*podState) bool { return false })
	snapshot := Snapshot{
		Config:        m.config,
		GPUAllocator:  m.gpuAllocator,
		FreeGPUs:      usage.getFreeGPUs(m.machine, Share{}),
		AllocatedGPUs: usage.getAllocatedGPUs(),
		Claims:        slices.SortedFunc(maps.Values(m.claims), compareClaimUIDs),
	}
	snapshot.BlockedReason = m.checkAllocationAllowed()
	for gpuIndex := range m.machine.GPUs {
		snapshot.RemainingCapacity = append(snapshot.RemainingCapacity, usage.getRemainingCapacity(m.machine, gpuIndex))
	}
	externalPods := map[*podState]bool{}
	for _, container := range m.externalContainers {
		externalPods[container.podState] = true
	}
	for _, state := range m.podStates {
		status := buildPodStatus(state)
		status.HasExternalGPUs = externalPods[state]
		snapshot.Pods = append(snapshot.Pods, status)
	}
	slices.SortFunc(snapshot.Pods, func(left, right PodStatus) int {
		return cmp.Or(
			cmp.Compare(left.Pod.Namespace, right.Pod.Namespace),
			cmp.Compare(left.Pod.Name, right.Pod.Name),
			cmp.Compare(left.Pod.UID, right.Pod.UID),
		)
	})
	for _, pod := range m.pods {
		if pod.Bound && !pod.Terminated {
			snapshot.BoundPods = append(snapshot.BoundPods, pod)
		}
	}
	return snapshot
}

func buildPodStatus(state *podState) PodStatus {
	status := PodStatus{
		Pod:                state.pod,
		CountedByScheduler: state.pod.Bound && !state.deleted && !state.pod.Terminated,
		Released:           state.released,
	}
	if state.hasPendingAllocation() {
		status.AllocationError = state.allocationErr
	}
	for i, allocation := range state.allocations {
		if allocation.GPUs == nil {
			continue
		}
		status.Allocations = append(status.Allocations, ContainerAllocation{
			Allocation: allocation.toAllocation(),
			Container:  state.pod.Containers[i].Name,
			Indexes:    allocation.gpuSet,
			Committed:  allocation.committed,
		})
	}
	return status
}

// GetUnavailableReason returns why the node must not advertise GPUs, or nil. After a change of Config.API, the node
// is unavailable until all allocations of the previous API are released: the scheduler counts extended
// resources and DRA devices separately, and would allocate the same GPU through both.
func (s Snapshot) GetUnavailableReason() error {
	if s.BlockedReason != nil {
		return s.BlockedReason
	}
	usesDRA := len(s.Claims) > 0
	usesExtendedResources := false
	for _, status := range s.Pods {
		for _, allocation := range status.Allocations {
			if allocation.Claimed {
				usesDRA = true
			} else {
				usesExtendedResources = true
			}
		}
	}
	if (s.API == apis.APIResources && usesDRA) || (s.API == apis.APIDRA && usesExtendedResources) {
		return fmt.Errorf("the change to api: %s waits until this node's GPU pods have terminated", s.API)
	}
	return nil
}

// GetFreeGroups counts the free GPUs, and the largest group of them that satisfies each kind of strict request.
func (s Snapshot) GetFreeGroups() apis.FreeGroups {
	countLargestGroup := func(request gpualloc.Request) int {
		return s.GPUAllocator.FindLargestGroup(request, s.FreeGPUs).Len()
	}
	return apis.FreeGroups{
		GPUs:   s.FreeGPUs.Len(),
		NVLink: countLargestGroup(gpualloc.Request{Mode: gpualloc.ModeLinkStrict}),
		NUMA:   countLargestGroup(gpualloc.Request{Mode: gpualloc.ModeNUMAStrict}),
		RDMA:   countLargestGroup(gpualloc.Request{NIC: gpualloc.NICNearStrict}),
	}
}

// GetPendingReason returns why a pod that is bound to the node cannot start its GPU
// containers, or nil if the pod is not waiting for an allocation.
func (s Snapshot) GetPendingReason(status PodStatus) error {
	isCommitted := slices.ContainsFunc(status.Allocations, func(allocation ContainerAllocation) bool {
		return allocation.Committed
	})
	// While a conflicting allocator blocks the node, it allocates the GPUs of pods that do not require this plugin.
	isExternal := status.HasExternalGPUs || (s.BlockedReason != nil && !status.Pod.RequiresPlugin)
	if !status.CountedByScheduler || status.Released || isCommitted || isExternal {
		return nil
	}
	return cmp.Or(status.AllocationError, s.BlockedReason)
}
