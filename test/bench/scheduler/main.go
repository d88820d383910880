// Command scheduler measures the placement quality and throughput of a kube-scheduler with its default configuration.
// Simulated nodes run the product's allocation manager and labeller. The baseline is NVIDIA's
// allocator on nodes that advertise only an nvidia.com/gpu count.
//
// $SEED is the first random seed. $ONLY is a regular expression that selects trials by name, or "throughput".
package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"regexp"
	"strconv"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const seedsPerPreset = 2

func listPresets() []string { return []string{"pcie-8", "dgx1-v100", "dgx-h100"} }

func listScenarios() []scenario {
	return []scenario{
		{Name: "steady", Load: 0.75, BurstSize: 1},
		{Name: "bursts", Load: 0.75, BurstSize: 20},
		{Name: "strict, full", Load: 1, BurstSize: 1, HasStrictJobs: true},
		{Name: "strict, bursts", Load: 0.75, BurstSize: 20, HasStrictJobs: true},
		{Name: "shares", Load: 0.75, BurstSize: 1, HasSharingJobs: true},
	}
}

func main() {
	log.SetFlags(0)
	if err := runBenchmark(); err != nil {
		log.Fatal(err)
	}
}

func runBenchmark() error {
	cluster.RequireRoot()
	// Before Kubernetes 1.35, the scheduler does not set nominatedNodeName on a pod that waits for volume binding.
	if err := os.Setenv("KUBE", cmp.Or(os.Getenv("KUBE"), "1.37")); err != nil {
		return err
	}
	cluster.EnterSandbox()
	if len(os.Args) > 1 && os.Args[1] == workerArgument {
		return runWorker()
	}
	firstSeed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "3001"), 10, 32)
	if err != nil {
		return fmt.Errorf("parse $SEED: %w", err)
	}
	filter, err := regexp.Compile(os.Getenv("ONLY"))
	if err != nil {
		return fmt.Errorf("parse $ONLY: %w", err)
	}
	results, err := runTrials(listTrials(firstSeed, filter))
	if err != nil {
		return err
	}
	var output report.Report
	results.addToReport(&output)
	if filter.MatchString("throughput") {
		if err := measureThroughput(&output); err != nil {
			return err
		}
	}
	output.Print()
	return nil
}

// listTrials returns the trials whose names match filter. The baseline supports neither strict nor sharing jobs.
func listTrials(firstSeed uint64, filter *regexp.Regexp) []trial {
	var trials []trial
	presetNames := listPresets()
	for _, scenario := range listScenarios() {
		hasBaseline := !scenario.HasStrictJobs && !scenario.HasSharingJobs
		for i := range seedsPerPreset * len(presetNames) {
			for _, isBaseline := range []bool{false, true} {
				candidate := trial{
					scenario:   scenario,
					Preset:     presetNames[i/seedsPerPreset],
					Seed:       firstSeed + uint64(i),
					IsBaseline: isBaseline,
				}
				if (hasBaseline || !isBaseline) && filter.MatchString(candidate.String()) {
					trials = append(trials, candidate)
				}
			}
		}
	}
	return trials
}
