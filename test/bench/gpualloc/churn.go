package main

import (
	"math/rand/v2"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/test/bench/peer"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const (
	arrivalCount = 400_000
	// targetUtilization is the time-averaged fraction of the GPUs that is allocated.
	targetUtilization = 0.75
)

// churnResult has the statistics of one run of simulateChurn.
type churnResult struct {
	utilization      float64
	multiGPUJobCount int
	// degradedJobCount counts the jobs with a slower bottleneck link or more NUMA nodes than the optimal set.
	degradedJobCount int
}

// job is a running job of the simulation.
type job struct {
	gpus    topology.GPUSet
	endTime float64
}

// measureChurn simulates the same job sequence on a pcie-8 node with each allocator. Dropped jobs use no GPUs, so
// utilization is lower than the arrival load. One scenario sets the utilization to 75 %, and one the arrival load.
func measureChurn(results *report.Report) {
	machine := presets.NewMachine("pcie-8")
	allocator := newFilteredAllocator(machine)
	baseline := peer.New(machine)
	results.AddRow("Churn on pcie-8\tarrival load\tutilization\tmulti-GPU jobs\tgpualloc degraded\tNVIDIA degraded")
	for _, scenario := range []struct {
		name, figureName string
		load             float64
	}{
		{name: "75 % utilization", figureName: "churn_degraded_pct", load: findTargetLoad(machine, allocator)},
		{name: "75 % arrival load", figureName: "churn_degraded_pct_offered", load: targetUtilization},
	} {
		result := simulateChurn(machine, allocator, scenario.load)
		baselineResult := simulateChurn(machine, baseline, scenario.load)
		degradedPercent := report.Percent(result.degradedJobCount, result.multiGPUJobCount)
		baselineDegradedPercent := report.Percent(baselineResult.degradedJobCount, baselineResult.multiGPUJobCount)
		results.AddRow("%s\t%.0f %%\t%.0f %%\t%d\t%.1f %%\t%.1f %%", scenario.name, 100*scenario.load,
			100*result.utilization, result.multiGPUJobCount, degradedPercent, baselineDegradedPercent)
		results.AddFigure(scenario.figureName, 1, degradedPercent)
		results.AddFigure(scenario.figureName+"_nvidia", 1, baselineDegradedPercent)
	}
}

// findTargetLoad returns the arrival load that results in targetUtilization, found by bisection.
// Admission depends only on the number of free GPUs, so the result is valid for every selector.
func findTargetLoad(machine *topology.Machine, selector gpuSelector) float64 {
	lowerBound, upperBound := targetUtilization, 20.0
	for range 12 {
		midpoint := (lowerBound + upperBound) / 2
		if simulateChurn(machine, selector, midpoint).utilization < targetUtilization {
			lowerBound = midpoint
		} else {
			upperBound = midpoint
		}
	}
	return upperBound
}

// simulateChurn simulates Poisson arrivals of jobs with exponentially distributed durations, and drops a job if too
// few GPUs are free. load is the GPU time that the arriving jobs request, as a fraction of the machine's capacity.
func simulateChurn(machine *topology.Machine, selector gpuSelector, load float64) churnResult {
	// Each GPU count is repeated once per percent of the jobs that request it.
	gpuCounts := slices.Concat(
		slices.Repeat([]int{1}, 50),
		slices.Repeat([]int{2}, 25),
		slices.Repeat([]int{4}, 17),
		slices.Repeat([]int{8}, 8),
	)
	oracle := gpualloctest.NewOracle(machine)
	allCandidates := gpualloc.NewCandidates(machine.AllGPUs())
	optimalSets := map[int]topology.GPUSet{}
	var meanGPUCount float64
	for _, gpuCount := range gpuCounts {
		optimalSets[gpuCount] = oracle.FindBestSet(gpualloc.Request{GPUCount: gpuCount}, allCandidates)
		meanGPUCount += float64(gpuCount) / float64(len(gpuCounts))
	}
	random := rand.New(rand.NewPCG(3, 3))
	arrivalRate := load * float64(len(machine.GPUs)) / meanGPUCount
	var result churnResult
	var runningJobs []job
	var now, gpuTime float64
	for range arrivalCount {
		now += random.ExpFloat64() / arrivalRate
		gpuCount := gpuCounts[random.IntN(len(gpuCounts))]
		duration := random.ExpFloat64()
		runningJobs = slices.DeleteFunc(runningJobs, func(running job) bool { return running.endTime <= now })
		free := machine.AllGPUs()
		for _, running := range runningJobs {
			free &^= running.gpus
		}
		if gpuCount > free.Len() {
			continue
		}
		gpus := selector.SelectGPUs(gpualloc.Request{GPUCount: gpuCount, Mode: gpualloc.ModeLink}, free)
		runningJobs = append(runningJobs, job{gpus: gpus, endTime: now + duration})
		gpuTime += float64(gpuCount) * duration
		if gpuCount > 1 {
			result.multiGPUJobCount++
		}
		optimal := optimalSets[gpuCount]
		if oracle.ComputeBottleneckLink(gpus) < oracle.ComputeBottleneckLink(optimal) ||
			oracle.CountNUMANodes(gpus) > oracle.CountNUMANodes(optimal) {
			result.degradedJobCount++
		}
	}
	result.utilization = gpuTime / now / float64(len(machine.GPUs))
	return result
}
