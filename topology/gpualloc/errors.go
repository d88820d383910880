package gpualloc

import (
	"fmt"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// BuildNoFitError returns the error for a request for which SelectGPUs returned the empty set. It names the request,
// the free GPUs and the remedy. The eligible GPUs are those of free that match filter.
func (a *Allocator) BuildNoFitError(request Request, filter Filter, free topology.GPUSet) error {
	eligible := filter.BuildCandidates(a.machine, free).Eligible
	requested := formatCount(request.GPUCount, "GPU")
	totalCount := len(a.machine.GPUs)
	switch {
	case totalCount < request.GPUCount:
		return fmt.Errorf("need %s, but the machine has only %d: request fewer GPUs", requested, totalCount)
	case request.NIC == NICNearStrict && len(a.machine.NICs) == 0:
		return fmt.Errorf("need %s with a local RDMA NIC, but the machine has no allocatable NIC: "+
			"use NIC mode near to run without one", requested)
	case free.Len() < request.GPUCount:
		return fmt.Errorf("need %s, but the machine has %d free of %d (%s): "+
			"request fewer GPUs, or wait until GPUs are released", requested, free.Len(), totalCount, free)
	case eligible.Len() < request.GPUCount:
		return fmt.Errorf("need %s (%s), but the filter matches %d of the free GPUs (%s): "+
			"request fewer GPUs, or relax the filter", requested, filter, eligible.Len(), free)
	case !request.IsStrict():
		return fmt.Errorf("need %s that the pod's other containers can reuse, but the free GPUs (%s) "+
			"contain no such set: use the same filters for all containers", requested, eligible)
	}
	constraint, remedy := a.describeConstraints(request)
	largest := a.FindLargestGroup(request, eligible)
	switch {
	case largest == 0:
		return fmt.Errorf("need %s %s, but none of the free GPUs (%s) satisfies that constraint: use %s",
			requested, constraint, eligible, remedy)
	case largest.Len() >= request.GPUCount:
		return fmt.Errorf("need %s %s that the pod's other containers can reuse, but the free GPUs (%s) "+
			"contain no such set: use %s", requested, constraint, eligible, remedy)
	}
	return fmt.Errorf("need %s %s, but among the free GPUs (%s) the largest such group has %d (%s): "+
		"request fewer GPUs, or use %s", requested, constraint, eligible, largest.Len(), largest, remedy)
}

// describeConstraints returns the text for the strict constraints of request, and for the modes that relax them.
func (a *Allocator) describeConstraints(request Request) (constraint, remedy string) {
	var constraints, remedies []string
	switch request.Mode {
	case ModeLinkStrict:
		constraints = append(constraints, "connected by NVLink")
		remedies = append(remedies, "mode link to allow PCIe")
	case ModeNUMAStrict:
		constraints = append(constraints, "on one known NUMA node")
		remedies = append(remedies, "mode numa to allow multiple NUMA nodes")
	}
	if request.NIC == NICNearStrict {
		threshold := a.machine.GetNearNICThreshold()
		constraints = append(constraints, fmt.Sprintf("local to an RDMA NIC (%s or closer)", threshold))
		remedies = append(remedies, "NIC mode near to allow a farther NIC")
	}
	return strings.Join(constraints, " and "), strings.Join(remedies, ", or ")
}
