package main

import (
	"math/rand/v2"

	"github.com/gpu-affinity/gpu-affinity/test/bench/peer"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const (
	// maxExhaustiveGPUCount is the largest GPU count for which every set of free GPUs is tested.
	maxExhaustiveGPUCount = 8
	// sampleCount is the number of random sets of free GPUs that are tested on a larger machine.
	sampleCount = 60
)

// qualityResult has the counters of compareWithOracle for one machine.
type qualityResult struct {
	selectionCount          int
	suboptimalCount         int
	baselineSelectionCount  int
	baselineSlowerRingCount int
	baselineSuboptimalCount int
}

// measureQuality counts, on each preset machine, the selections that rank below the brute-force result.
func measureQuality(results *report.Report) {
	results.AddRow("Suboptimal selections\tselections\tgpualloc\tNVIDIA selections\tslower bottleneck\tany criterion")
	var suboptimalCount, selectionCount int
	for _, name := range presets.ListNames() {
		result := compareWithOracle(presets.NewMachine(name))
		suboptimalCount += result.suboptimalCount
		selectionCount += result.selectionCount
		if result.baselineSelectionCount == 0 {
			results.AddRow("%s\t%d\t%d\t-\t-\t-", name, result.selectionCount, result.suboptimalCount)
			continue
		}
		results.AddRow("%s\t%d\t%d\t%d\t%.1f %%\t%.1f %%",
			name, result.selectionCount, result.suboptimalCount, result.baselineSelectionCount,
			report.Percent(result.baselineSlowerRingCount, result.baselineSelectionCount),
			report.Percent(result.baselineSuboptimalCount, result.baselineSelectionCount))
	}
	results.AddFigure("suboptimal", 0, float64(suboptimalCount))
	results.AddFigure("choices_checked", 0, float64(selectionCount))
}

func compareWithOracle(machine *topology.Machine) qualityResult {
	oracle := gpualloctest.NewOracle(machine)
	allocator := newFilteredAllocator(machine)
	baseline := peer.New(machine)
	var result qualityResult
	for _, free := range listFreeSets(machine) {
		for _, request := range gpualloctest.ListRequests(free.Len()) {
			expected := oracle.FindBestSet(request, gpualloc.NewCandidates(free))
			actual := allocator.SelectGPUs(request, free)
			result.selectionCount++
			if !actual.IsSubsetOf(free) || !oracle.IsAtLeastAsGood(request, actual, expected) {
				result.suboptimalCount++
			}
			if !isBaselineCase(machine, request, free) {
				continue
			}
			baselineGPUs := baseline.SelectGPUs(request, free)
			result.baselineSelectionCount++
			if oracle.ComputeBottleneckLink(baselineGPUs) < oracle.ComputeBottleneckLink(expected) {
				result.baselineSlowerRingCount++
			}
			if !oracle.IsAtLeastAsGood(request, baselineGPUs, expected) {
				result.baselineSuboptimalCount++
			}
		}
	}
	return result
}

// isBaselineCase reports whether NVIDIA's allocator is measured for request. It has no modes, and takes seconds per
// selection on more than 8 GPUs. Requests for one GPU or for all free GPUs are trivial, and are excluded.
func isBaselineCase(machine *topology.Machine, request gpualloc.Request, free topology.GPUSet) bool {
	return request.Mode == gpualloc.ModeLink && request.NIC == gpualloc.NICNone &&
		request.GPUCount > 1 && request.GPUCount < free.Len() &&
		len(machine.GPUs) <= maxExhaustiveGPUCount
}

// listFreeSets returns every non-empty set of GPUs, or sampleCount random sets above maxExhaustiveGPUCount GPUs.
func listFreeSets(machine *topology.Machine) []topology.GPUSet {
	var freeSets []topology.GPUSet
	if len(machine.GPUs) <= maxExhaustiveGPUCount {
		for free := topology.GPUSet(1); free <= machine.AllGPUs(); free++ {
			freeSets = append(freeSets, free)
		}
		return freeSets
	}
	random := rand.New(rand.NewPCG(2, 2))
	for i := range sampleCount {
		freeSets = append(freeSets, gpualloctest.GenerateGPUSet(random, machine, 1+i%len(machine.GPUs)))
	}
	return freeSets
}
