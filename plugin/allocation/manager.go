// Package allocation allocates the GPUs and CPUs of one node to containers.
//
// An allocation belongs to one container of one pod. It starts as a reservation when the pod is bound
// or nominated, and all reservations are recomputed together after each state change. When the pod's
// first GPU container is created, all allocations of the pod are committed. They are released when the
// pod is terminal and its containers have stopped, so a restarted container gets the same GPUs.
//
// A Manager does no I/O, so NRI handlers can call it while the runtime waits for their response.
package allocation

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Manager stores the GPU, ResourceClaim and CPU allocations of one node. It is safe for concurrent use.
type Manager struct {
	// mu guards all other fields. Exported methods lock it, and unexported methods require it to be locked.
	mu           sync.Mutex
	config       Config
	machine      *topology.Machine
	gpuAllocator *gpualloc.Allocator
	cpuAllocator *cpualloc.Allocator
	// pods has every pod that is bound to the node or nominated for it.
	pods map[types.UID]*podinfo.Pod
	// podStates has the pods that request GPUs. A deleted or terminated pod is removed once
	// its GPUs are released, because each reconciliation iterates over all elements.
	podStates map[types.UID]*podState
	claims    map[types.UID]Claim
	// containers has the containers that have not stopped, keyed by container ID.
	containers map[string]*containerState
	// externalContainers has the containers whose GPUs were allocated by another allocator.
	externalContainers map[containerKey]*containerState
	sharedPool         sharedPool
	// savedAllocations has the checkpoint's allocations until the next Synchronize applies them.
	// They are not applied earlier because allocation annotations take precedence over them.
	savedAllocations []SavedAllocation
	// hasSynchronized is false until the first Synchronize, before which the running containers are unknown.
	hasSynchronized bool

	changeListeners     []func()
	checkpointListeners []func()
}

// NewManager returns a Manager that has no allocations.
func NewManager(machine *topology.Machine, config Config) *Manager {
	manager := &Manager{
		config:             config,
		pods:               map[types.UID]*podinfo.Pod{},
		podStates:          map[types.UID]*podState{},
		claims:             map[types.UID]Claim{},
		containers:         map[string]*containerState{},
		externalContainers: map[containerKey]*containerState{},
	}
	manager.SetMachine(machine)
	return manager
}

// AddChangeListener calls listener now and whenever the Snapshot may have changed.
// The listener runs under the manager's lock, so it must not block or call the manager.
func (m *Manager) AddChangeListener(listener func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changeListeners = append(m.changeListeners, listener)
	listener()
}

// AddCheckpointListener is AddChangeListener for the result of GetCheckpoint,
// which also changes when a reservation is committed.
func (m *Manager) AddCheckpointListener(listener func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkpointListeners = append(m.checkpointListeners, listener)
	listener()
}

// Machine returns the machine that was last passed to NewManager or SetMachine.
func (m *Manager) Machine() *topology.Machine {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine
}

// SetMachine replaces the hardware topology. Allocations keep their GPU UUIDs, even if the GPU indexes change.
func (m *Manager) SetMachine(machine *topology.Machine) {
	gpuAllocator := gpualloc.New(machine)
	cpuAllocator := cpualloc.New(machine)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machine = machine
	m.gpuAllocator = gpuAllocator
	m.cpuAllocator = cpuAllocator
	for _, state := range m.podStates {
		for i := range state.allocations {
			state.allocations[i].gpuSet = machine.FindGPUsByUUID(state.allocations[i].GPUs)
		}
	}
	m.reconcileLocked()
}

// UpdateConfig replaces the configuration and recomputes the reservations, unless config is unchanged.
func (m *Manager) UpdateConfig(config Config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.config.isEqual(config) {
		return
	}
	m.config = config
	m.reconcileLocked()
}

// reconcileLocked releases the allocations of terminal pods whose containers
// have stopped, recomputes the reservations, and notifies all listeners.
func (m *Manager) reconcileLocked() {
	for uid, state := range m.podStates {
		// The runtime sends no stop event for a container that failed to start, such as one
		// with an invalid command, and a terminated pod can remain in the API for days.
		if state.pod.Terminated {
			m.removeContainers(state, func(container *containerState) bool { return container.starting })
		}
		state.released = len(state.containers) == 0 && state.isTerminal()
		if state.released {
			clear(state.allocations)
			state.allocationErr = nil
		}
		if state.released && (state.deleted || state.pod.Terminated) {
			delete(m.podStates, uid)
		}
	}
	// A stopped container with externally allocated GPUs is kept until its
	// pod is released, because kubelet restarts it on the same GPUs.
	maps.DeleteFunc(m.externalContainers, func(_ containerKey, container *containerState) bool {
		isStopped := m.containers[container.ID] == nil
		return isStopped && (container.podState == nil || container.podState.released)
	})
	m.recomputeReservations()
	m.notifyListeners()
}

func (m *Manager) notifyListeners() {
	callListeners(m.checkpointListeners)
	callListeners(m.changeListeners)
}

func callListeners(listeners []func()) {
	for _, listener := range listeners {
		listener()
	}
}
