package cli

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// placementRequest is the resource request of the container that the place command simulates.
type placementRequest struct {
	gpuRequest gpualloc.Request
	gpuFilter  gpualloc.Filter
	// exclusiveCPUCount is 0 for a container that shares its CPUs.
	exclusiveCPUCount int
}

// placement is the result of the place command and the schema of its JSON output.
type placement struct {
	GPUs           []int         `json:"gpus"`
	UUIDs          []string      `json:"uuids"`
	NICs           []string      `json:"nics"`
	CPUs           topology.CPUs `json:"cpus"`
	NUMANodes      []int         `json:"numaNodes"`
	BottleneckLink topology.Link `json:"link"`
	Reason         string        `json:"reason"`
	CPUReason      string        `json:"cpuReason"`
	Exact          bool          `json:"exact"`
	Simulated      bool          `json:"simulated"`
}

// cpuSelection is a container's cpuset, which is empty if the container is not pinned, and the reason for it.
type cpuSelection struct {
	cpus   cpuset.CPUSet
	reason string
}

// computePlacement selects GPUs from freeGPUs, and their NICs and CPUs.
// It returns a CheckFailedError if request is valid but does not fit.
func computePlacement(
	machine *topology.Machine, request placementRequest, freeGPUs topology.GPUSet,
) (placement, error) {
	if err := request.gpuFilter.Validate(machine); err != nil {
		return placement{}, err
	}
	allocator := gpualloc.New(machine)
	candidates := request.gpuFilter.BuildCandidates(machine, freeGPUs)
	gpus := allocator.SelectGPUs(request.gpuRequest, candidates)
	if gpus == 0 {
		err := allocator.BuildNoFitError(request.gpuRequest, request.gpuFilter, freeGPUs)
		return placement{}, &CheckFailedError{Err: err}
	}
	selection, err := selectCPUs(machine, request, gpus)
	if err != nil {
		return placement{}, err
	}
	nics := []string{}
	if request.gpuRequest.NIC != gpualloc.NICNone {
		nics = machine.ListNICNames(gpus)
	}
	return placement{
		GPUs:           gpus.List(),
		UUIDs:          machine.ListUUIDs(gpus),
		NICs:           nics,
		CPUs:           topology.CPUs{CPUSet: selection.cpus},
		NUMANodes:      machine.ListNUMANodeIDs(gpus),
		BottleneckLink: allocator.ComputeScore(gpus).BottleneckLink,
		Reason:         allocator.ExplainSelection(request.gpuRequest, candidates, gpus),
		CPUReason:      selection.reason,
		Exact:          allocator.IsExact(),
	}, nil
}

// selectCPUs applies the agent's pinning policy to a container with gpus,
// on a node where no CPU is reserved or allocated exclusively.
func selectCPUs(machine *topology.Machine, request placementRequest, gpus topology.GPUSet) (cpuSelection, error) {
	if request.gpuRequest.Mode == gpualloc.ModeNone {
		return cpuSelection{reason: "mode none disables CPU pinning"}, nil
	}
	allocator := cpualloc.New(machine)
	localCPUs := allocator.GetLocalCPUs(gpus)
	cpuRequest := cpualloc.Request{GPUs: gpus, ExclusiveCPUCount: request.exclusiveCPUCount}
	exclusiveCPUs, outcome := allocator.ApplyPolicy(cpuRequest)
	switch outcome {
	case cpualloc.OutcomeLocalityUnknown:
		return cpuSelection{reason: "the local CPUs of these GPUs are unknown"}, nil
	case cpualloc.OutcomeShared:
		return cpuSelection{cpus: localCPUs, reason: "local to the GPUs, shared with other containers"}, nil
	case cpualloc.OutcomeInsufficientCPUs:
		allCPUs := allocator.AllCPUs()
		if request.exclusiveCPUCount > allCPUs.Size() {
			err := fmt.Errorf("requested %d CPUs, but the machine has %d known CPUs (%s): reduce --cpus",
				request.exclusiveCPUCount, allCPUs.Size(), allCPUs)
			return cpuSelection{}, &CheckFailedError{Err: err}
		}
		return cpuSelection{cpus: allCPUs, reason: "shared, because one CPU must remain in the shared pool"}, nil
	case cpualloc.OutcomeExclusiveRemote:
		localCount := exclusiveCPUs.Intersection(localCPUs).Size()
		reason := fmt.Sprintf("exclusive; only %d are local to the GPUs", localCount)
		return cpuSelection{cpus: exclusiveCPUs, reason: reason}, nil
	}
	return cpuSelection{cpus: exclusiveCPUs, reason: "local to the GPUs, exclusive"}, nil
}
