package main

import (
	"fmt"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
)

// counters are the result of a job or a trial.
type counters struct {
	// Pods counts the measured pods. The other pod counters, unless noted, count subsets of them.
	Pods      int
	BoundPods int
	// MisplacedPods were bound to a node on which their first GPU allocation failed.
	MisplacedPods int
	// StrandedPods did not start for strandedTimeout although a node had capacity for them.
	StrandedPods int
	// RejectedPods failed kubelet admission. The counter includes warm-up pods.
	RejectedPods int
	// OvercommittedPods started on a GPU with too little unused memory. The counter includes warm-up pods.
	OvercommittedPods int

	MultiGPUPods int
	// DegradedPods received a worse set of GPUs than the machine's best set of the same size.
	DegradedPods int
	// WholeNodePods request all GPUs of a node.
	WholeNodePods              int
	UnschedulableWholeNodePods int
	StrictPods                 int
	MisplacedStrictPods        int

	// SubmittedPods includes warm-up pods, and NodePatches counts the patches for all of them.
	SubmittedPods int
	NodePatches   int
	// IdleNodePatches counts the patches during idlePeriod, after all pods were deleted.
	IdleNodePatches int
}

func (c *counters) add(other counters) {
	c.Pods += other.Pods
	c.BoundPods += other.BoundPods
	c.MisplacedPods += other.MisplacedPods
	c.StrandedPods += other.StrandedPods
	c.RejectedPods += other.RejectedPods
	c.OvercommittedPods += other.OvercommittedPods
	c.MultiGPUPods += other.MultiGPUPods
	c.DegradedPods += other.DegradedPods
	c.WholeNodePods += other.WholeNodePods
	c.UnschedulableWholeNodePods += other.UnschedulableWholeNodePods
	c.StrictPods += other.StrictPods
	c.MisplacedStrictPods += other.MisplacedStrictPods
	c.SubmittedPods += other.SubmittedPods
	c.NodePatches += other.NodePatches
	c.IdleNodePatches += other.IdleNodePatches
}

func (c *counters) computePatchesPerPod() float64 {
	return float64(c.NodePatches) / float64(c.SubmittedPods)
}

type trialResults map[trial]counters

// sumCounters sums the counters of the selected trials, separately for the product and the baseline.
func (r trialResults) sumCounters(isSelected func(trial) bool) (product, baseline counters) {
	for candidate, result := range r {
		if !isSelected(candidate) {
			continue
		}
		if candidate.IsBaseline {
			baseline.add(result)
		} else {
			product.add(result)
		}
	}
	return product, baseline
}

func (r trialResults) addToReport(output *report.Report) {
	if len(r) == 0 {
		return
	}
	r.addTable(output)
	r.addFigures(output)
}

func (r trialResults) addTable(output *report.Report) {
	output.AddRow("Scenario\tMachine\tdegraded\tbaseline\t8-GPU unschedulable\tbaseline\t" +
		"strict misplaced\tall misplaced\tstranded\trejected\tnode patches per pod")
	for _, scenario := range listScenarios() {
		for _, preset := range listPresets() {
			isInRow := func(t trial) bool { return t.scenario == scenario && t.Preset == preset }
			product, baseline := r.sumCounters(isInRow)
			if product.Pods+baseline.Pods == 0 {
				continue
			}
			output.AddRow("%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%.2f",
				scenario.Name,
				preset,
				formatFraction(product.DegradedPods, product.MultiGPUPods),
				formatFraction(baseline.DegradedPods, baseline.MultiGPUPods),
				formatFraction(product.UnschedulableWholeNodePods, product.WholeNodePods),
				formatFraction(baseline.UnschedulableWholeNodePods, baseline.WholeNodePods),
				formatFraction(product.MisplacedStrictPods, product.StrictPods),
				formatFraction(product.MisplacedPods, product.BoundPods),
				formatFraction(product.StrandedPods, product.Pods),
				product.RejectedPods,
				product.computePatchesPerPod(),
			)
		}
	}
	output.AddRow("")
}

func (r trialResults) addFigures(output *report.Report) {
	addRatioToBaseline := func(figureName, scenarioName string, computePercent func(counters) float64) {
		product, baseline := r.sumCounters(func(t trial) bool { return t.Name == scenarioName })
		output.AddFigure(figureName, 3, computePercent(product)/computePercent(baseline))
	}
	computeDegradedPercent := func(total counters) float64 {
		return report.Percent(total.DegradedPods, total.MultiGPUPods)
	}
	addRatioToBaseline("degraded_steady", "steady", computeDegradedPercent)
	addRatioToBaseline("degraded_burst", "bursts", computeDegradedPercent)
	addRatioToBaseline("whole_node_waits", "steady", func(total counters) float64 {
		return report.Percent(total.UnschedulableWholeNodePods, total.WholeNodePods)
	})

	total, _ := r.sumCounters(func(trial) bool { return true })
	sharingTotal, _ := r.sumCounters(func(t trial) bool { return t.HasSharingJobs })
	output.AddFigure("strict_misplaced_pct", 2, report.Percent(total.MisplacedStrictPods, total.StrictPods))
	output.AddFigure("stranded_pct", 2, report.Percent(total.StrandedPods, total.Pods))
	output.AddFigure("pods_lost", 0, float64(total.RejectedPods))
	output.AddFigure("node_writes_per_pod", 2, total.computePatchesPerPod())
	output.AddFigure("idle_node_writes", 0, float64(total.IdleNodePatches))
	output.AddFigure("share_misplaced_pct", 2, report.Percent(sharingTotal.MisplacedPods, sharingTotal.BoundPods))
	output.AddFigure("memory_overbooked", 0, float64(total.OvercommittedPods))
}

func formatFraction(count, total int) string {
	if total == 0 {
		return "-"
	}
	return fmt.Sprintf("%d of %d", count, total)
}
