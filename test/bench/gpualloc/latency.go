package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/NVIDIA/go-gpuallocator/gpuallocator"

	"github.com/gpu-affinity/gpu-affinity/test/bench/peer"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// measureLatency measures the mean latency of requests for 2 and 4 GPUs, on the presets with 8 and 16 GPUs.
func measureLatency(results *report.Report) {
	results.AddRow("Selection latency\tGPUs\tinitialization\tgpualloc\tNVIDIA\tspeedup")
	for _, scenario := range []struct{ gpuCount, roundCount, baselineRoundCount int }{
		{gpuCount: 8, roundCount: 500, baselineRoundCount: 500},
		// NVIDIA's allocator takes seconds per selection on 16 GPUs, so it runs fewer rounds.
		{gpuCount: 16, roundCount: 500, baselineRoundCount: 2},
	} {
		var latencySum, baselineLatencySum, runCount float64
		for _, name := range presets.ListNames() {
			machine := presets.NewMachine(name)
			if len(machine.GPUs) != scenario.gpuCount {
				continue
			}
			for _, requestedCount := range []int{2, 4} {
				request := gpualloc.Request{GPUCount: requestedCount, Mode: gpualloc.ModeLink}
				freeSets := generateFreeSets(machine, requestedCount, scenario.roundCount)
				baselineFreeSets := freeSets[:len(freeSets)/scenario.roundCount*scenario.baselineRoundCount]

				// The first selection sorts the lookup table, so it is part of the initialization.
				startTime := time.Now()
				allocator := newFilteredAllocator(machine)
				allocator.SelectGPUs(request, machine.AllGPUs())
				initializationTime := time.Since(startTime).Round(time.Microsecond)

				latency := timeAllocator(allocator, request, freeSets)
				baselineLatency := timeBaseline(peer.New(machine), requestedCount, baselineFreeSets)
				results.AddRow("%s\t%d\t%s\t%.0f ns\t%.0f ns\t%.0f",
					name, requestedCount, initializationTime, latency, baselineLatency, baselineLatency/latency)
				latencySum += latency
				baselineLatencySum += baselineLatency
				runCount++
			}
		}
		results.AddFigure(fmt.Sprint("ns_", scenario.gpuCount), 0, latencySum/runCount)
		results.AddFigure(fmt.Sprint("ns_", scenario.gpuCount, "_nvidia"), 0, baselineLatencySum/runCount)
		results.AddFigure(fmt.Sprint("speedup_", scenario.gpuCount), 0, baselineLatencySum/latencySum)
	}
}

// generateFreeSets returns roundCount rounds of random sets. Each round has one set of every size from
// requestedCount to the GPU count of machine, so that the number of free GPUs is uniformly distributed.
func generateFreeSets(machine *topology.Machine, requestedCount, roundCount int) []topology.GPUSet {
	random := rand.New(rand.NewPCG(4, uint64(requestedCount)))
	var freeSets []topology.GPUSet
	for range roundCount {
		for freeCount := requestedCount; freeCount <= len(machine.GPUs); freeCount++ {
			freeSets = append(freeSets, gpualloctest.GenerateGPUSet(random, machine, freeCount))
		}
	}
	return freeSets
}

// timeAllocator returns the mean latency of allocator in nanoseconds, including its filter.
func timeAllocator(allocator *filteredAllocator, request gpualloc.Request, freeSets []topology.GPUSet) float64 {
	runCase := func(i int) int { return allocator.SelectGPUs(request, freeSets[i]).Len() }
	return measureMeanNanoseconds(len(freeSets), runCase, request.GPUCount)
}

// timeBaseline returns the mean latency of baseline in nanoseconds, excluding the construction of its device lists.
func timeBaseline(baseline *peer.NVIDIA, requestedCount int, freeSets []topology.GPUSet) float64 {
	var deviceLists [][]*gpuallocator.Device
	for _, free := range freeSets {
		deviceLists = append(deviceLists, baseline.ListDevices(free))
	}
	runCase := func(i int) int { return len(baseline.Policy.Allocate(deviceLists[i], nil, requestedCount)) }
	return measureMeanNanoseconds(len(freeSets), runCase, requestedCount)
}

// measureMeanNanoseconds repeats complete passes over caseCount cases for at least one second, and returns the mean
// duration of a call to runCase. runCase returns the number of selected GPUs, which must be expectedGPUCount.
func measureMeanNanoseconds(caseCount int, runCase func(caseIndex int) int, expectedGPUCount int) float64 {
	callCount := 0
	startTime := time.Now()
	for time.Since(startTime) < time.Second {
		for i := range caseCount {
			if actual := runCase(i); actual != expectedGPUCount {
				panic(fmt.Sprintf("allocator selected %d GPUs, expected %d", actual, expectedGPUCount))
			}
		}
		callCount += caseCount
	}
	return float64(time.Since(startTime).Nanoseconds()) / float64(callCount)
}
