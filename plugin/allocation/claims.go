package allocation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Claim is a prepared ResourceClaim.
type Claim struct {
	UID       types.UID     `json:"uid"`
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Devices   []ClaimDevice `json:"devices"`
}

// ClaimDevice is a GPU that the scheduler has allocated to one request of a ResourceClaim.
type ClaimDevice struct {
	// Request has the format "<request>" or "<request>/<subrequest>".
	Request string `json:"request"`
	UUID    string `json:"uuid"`
	// AdminAccess is set for DRA admin access, which leaves the GPU free for other allocations.
	AdminAccess bool `json:"admin,omitempty"`
}

// listAllocatedUUIDs returns the UUIDs of the claim's GPUs, except those with AdminAccess.
func (c Claim) listAllocatedUUIDs() []string {
	var uuids []string
	for _, device := range c.Devices {
		if !device.AdminAccess {
			uuids = append(uuids, device.UUID)
		}
	}
	return uuids
}

func compareClaimUIDs(left, right Claim) int {
	return cmp.Compare(left.UID, right.UID)
}

// PrepareClaim marks the GPUs of claim as allocated. It is idempotent.
func (m *Manager) PrepareClaim(claim Claim) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, isPrepared := m.claims[claim.UID]; isPrepared {
		return nil
	}
	if err := m.checkAllocationAllowed(); err != nil {
		return err
	}
	uuids := claim.listAllocatedUUIDs()
	gpuSet := m.machine.FindGPUsByUUID(uuids)
	if err := m.checkGPUHealth(uuids, gpuSet); err != nil {
		return err
	}
	var replacedUID types.UID
	for _, other := range m.claims {
		// A claim of the same name has been deleted. ListUnusedClaims omits it, because pods reference claims by name.
		if other.Namespace == claim.Namespace && other.Name == claim.Name && !m.mayHaveContainers(other) {
			replacedUID = other.UID
			continue
		}
		// The scheduler reallocates the GPUs of a force-deleted pod before its containers have stopped.
		if overlap := gpuSet & m.machine.FindGPUsByUUID(other.listAllocatedUUIDs()); overlap != 0 {
			return fmt.Errorf("GPU %s is still prepared for claim %s/%s", overlap, other.Namespace, other.Name)
		}
	}
	for _, state := range m.podStates {
		overlap := gpuSet & getAllocatedGPUs(state.allocations)
		if overlap != 0 && !state.pod.UsesClaim(claim.Namespace, claim.Name) {
			return fmt.Errorf("GPU %s is still allocated to pod %s", overlap, state.pod.Key())
		}
	}
	delete(m.claims, replacedUID)
	m.claims[claim.UID] = claim
	m.reconcileLocked()
	return nil
}

// UnprepareClaim releases the GPUs of a claim. It is idempotent.
func (m *Manager) UnprepareClaim(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.claims, uid)
	m.reconcileLocked()
}

// ListUnusedClaims returns the prepared claims that no known pod or container uses.
func (m *Manager) ListUnusedClaims() []Claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(m.claims)), m.isClaimInUse)
}

// RemoveClaimIfUnused releases the GPUs of a result of ListUnusedClaims,
// unless a pod has started to use it. It reports whether the claim was unused.
func (m *Manager) RemoveClaimIfUnused(claim Claim) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isClaimInUse(claim) {
		return false
	}
	delete(m.claims, claim.UID)
	m.reconcileLocked()
	return true
}

func (m *Manager) isClaimInUse(claim Claim) bool {
	for _, state := range m.podStates {
		if !state.released && state.pod.UsesClaim(claim.Namespace, claim.Name) {
			return true
		}
	}
	return m.mayHaveContainers(claim)
}

// mayHaveContainers reports whether a container can be using the GPUs of claim. It compares
// GPUs, because the claim names of a deleted pod are unknown after an agent restart.
func (m *Manager) mayHaveContainers(claim Claim) bool {
	gpuSet := m.machine.FindGPUsByUUID(claim.listAllocatedUUIDs())
	for _, state := range m.podStates {
		if gpuSet&getAllocatedGPUs(state.allocations) != 0 {
			return true
		}
	}
	return !m.hasSynchronized
}

// commitClaims commits the GPUs of a container's prepared claims as its allocation.
// It does nothing if the claims have no GPUs of this driver.
func (m *Manager) commitClaims(state *podState, containerIndex int) error {
	pod := state.pod
	gpuSet := m.findClaimedGPUs(pod.Namespace, pod.Containers[containerIndex].Claims)
	if gpuSet == 0 || state.allocations[containerIndex].committed {
		return nil
	}
	if pod.ValidationError != nil {
		return pod.ValidationError
	}
	if err := m.checkStrictModes(pod.GPURequest, gpuSet); err != nil {
		return fmt.Errorf("the claimed GPUs (%s) %w", gpuSet, err)
	}
	state.allocations[containerIndex] = allocationState{
		GPUs:      m.machine.ListUUIDs(gpuSet),
		Claimed:   true,
		gpuSet:    gpuSet,
		committed: true,
		reason:    m.gpuAllocator.DescribeGPUs(pod.GPURequest, gpuSet) + "; allocated to a claim by the scheduler",
	}
	return nil
}

// findClaimedGPUs returns the GPUs of the prepared claims in namespace
// that references select, except those with AdminAccess.
func (m *Manager) findClaimedGPUs(namespace string, references []podinfo.Claim) topology.GPUSet {
	var uuids []string
	for _, reference := range references {
		for _, claim := range m.claims {
			if claim.Namespace != namespace || claim.Name != reference.Name {
				continue
			}
			for _, device := range claim.Devices {
				requestName, _, _ := strings.Cut(device.Request, "/")
				if !device.AdminAccess && (reference.Request == "" || reference.Request == requestName) {
					uuids = append(uuids, device.UUID)
				}
			}
		}
	}
	return m.machine.FindGPUsByUUID(uuids)
}

// checkStrictModes returns an error if gpuSet violates the strict topology mode or NIC mode of request.
// The message completes a sentence whose subject is the GPUs.
func (m *Manager) checkStrictModes(request gpualloc.Request, gpuSet topology.GPUSet) error {
	satisfiesMode := m.gpuAllocator.SatisfiesMode(request.Mode, gpuSet)
	switch {
	case !satisfiesMode && request.Mode == gpualloc.ModeLinkStrict:
		return fmt.Errorf("are not connected by NVLink, which link-strict requires: "+
			"add the constraint matchAttribute: %snvlinkGroup to the claim", apis.Prefix)
	case !satisfiesMode:
		return errors.New("are not on one known NUMA node, which numa-strict requires: " +
			"add the constraint matchAttribute: resource.kubernetes.io/numaNode to the claim")
	case request.NIC == gpualloc.NICNearStrict && !gpuSet.IsSubsetOf(m.machine.FindGPUsNearNIC()):
		return fmt.Errorf("do not all have a local NIC, which near-strict requires: "+
			"use the device class nic-local.%s in the claim", apis.DriverName)
	}
	return nil
}
