package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

const (
	// gpusPerContainer is the number of GPUs that each variant injects.
	gpusPerContainer = 2
	// synchronizeDelay is the time that a newly connected plugin has to complete its Synchronize request.
	synchronizeDelay = 700 * time.Millisecond
)

// variant is one method of creating a container with gpusPerContainer GPUs.
type variant struct {
	name    string
	request *runtimeapi.CreateContainerRequest
	// connectPlugin connects the variant's NRI plugin. It is nil if no plugin needs to be connected.
	connectPlugin func() (disconnect func())
	// rounds has the CreateContainer latencies of each round.
	rounds []samples
}

// computeLatencyRatio returns the median, over the rounds, of the ratio of v's median latency to baseline's.
// Comparing within a round cancels the drift in a shared host's speed, which exceeds the difference between variants.
func (v variant) computeLatencyRatio(baseline variant) float64 {
	var ratios []float64
	for i, latencies := range v.rounds {
		ratios = append(ratios, latencies.getMedianMillis()/baseline.rounds[i].getMedianMillis())
	}
	slices.Sort(ratios)
	return ratios[len(ratios)/2]
}

// measureContainerCreation compares containerd's CreateContainer latency with the
// agent to a baseline without a plugin, in which the CRI request lists the CDI devices.
func (b *clusterBenchmark) measureContainerCreation(ctx context.Context, results *report.Report) {
	log.Print("measuring containerd's CreateContainer")
	client, closeConnection, err := b.node.ConnectCRI()
	panicOnError(err)
	defer closeConnection() //nolint:errcheck // A failure to close the connection does not affect the results.
	creator := newContainerCreator(ctx, client, "running-0")

	restoreCDISpec := b.overrideCDISpec()
	defer restoreCDISpec()
	panicOnError(b.WaitUntil(5*time.Minute, creator.checkRuntimeReady))
	stopAgent := b.startAgent()
	agentShared := variant{
		name:          "agent, shared CPUs",
		request:       creator.stopAndBuildRequest(ctx, sharedPodName),
		connectPlugin: b.startAgent,
	}
	agentExclusive := variant{
		name:    "agent, exclusive CPUs: updates all other containers",
		request: creator.stopAndBuildRequest(ctx, exclusivePodName),
	}
	baseline := variant{name: "no plugin", request: creator.stopAndBuildRequest(ctx, baselinePodName)}
	plugin := &fixedResponsePlugin{adjustment: &api.ContainerAdjustment{}}
	fixedResponse := variant{
		name:    "fixed-response plugin",
		request: creator.stopAndBuildRequest(ctx, baselinePodName),
		connectPlugin: func() func() {
			pluginCtx, disconnect := context.WithCancel(ctx)
			must(plugin.connect(pluginCtx, b.node.ResolvePath("/run/nri/nri.sock")))
			return disconnect
		},
	}
	machine := must(loader.Load(b.node.ResolvePath("/run/gpu-affinity/machine.json"), nil))
	for _, gpu := range machine.GPUs[:gpusPerContainer] {
		deviceName := cdi.FormatGPUDevice(gpu.UUID)
		config := baseline.request.Config
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: deviceName})
		plugin.adjustment.AddCDIDevice(&api.CDIDevice{Name: deviceName})
	}
	control := variant{name: "no plugin, repeated to measure noise", request: baseline.request}

	agentExclusive.rounds = []samples{creator.measureCreations(ctx, agentExclusive.request, 3)}
	creator.disconnectPlugin(ctx, stopAgent)
	withStats := creator.runRounds(ctx, 11, baseline, agentShared, control)

	enableStatsCollection := b.disableStatsCollection()
	panicOnError(b.WaitUntil(5*time.Minute, creator.checkRuntimeReady))
	withoutStats := creator.runRounds(ctx, 41, baseline, agentShared, control, fixedResponse)
	enableStatsCollection()

	addVariantTable(results, "stats collection disabled", "create_ratio", withoutStats)
	results.AddFigure("create_ratio_fixed_plugin", 3, withoutStats[3].computeLatencyRatio(withoutStats[0]))
	addVariantTable(results, "stats collection enabled", "create_ratio_busy", append(withStats, agentExclusive))
	results.AddFigure("create_ratio_exclusive", 0, agentExclusive.computeLatencyRatio(withStats[0]))
}

// addVariantTable adds a row for each variant, and the figures figureName and figureName_control.
// The first three variants must be the baseline, the agent and the control.
func addVariantTable(results *report.Report, title, figureName string, variants []variant) {
	results.AddRow("containerd's CreateContainer, 2 GPUs, 250 pods, %s (ms)\tp50\tp99", title)
	for _, variant := range variants {
		results.AddRow("%s\t%s", variant.name, slices.Concat(variant.rounds...))
	}
	results.AddRow("")
	results.AddFigure(figureName, 3, variants[1].computeLatencyRatio(variants[0]))
	results.AddFigure(figureName+"_control", 3, variants[2].computeLatencyRatio(variants[0]))
}

func (b *clusterBenchmark) startAgent() (stop func()) {
	panicOnError(b.agent.Start())
	return b.agent.Stop
}

// disableStatsCollection stops containerd from collecting every container's CPU usage once per second. On a host
// with few cores, that collection slows about half of all requests, so the median alternates between two modes.
func (b *clusterBenchmark) disableStatsCollection() (enable func()) {
	return b.configureRuntime("statistics.toml", `stats_collect_period = "1h"`)
}

// configureRuntime restarts containerd with a drop-in file that has one
// setting of its CRI runtime plugin. restore restarts it without that file.
func (b *clusterBenchmark) configureRuntime(fileName, setting string) (restore func()) {
	configPath := b.node.ResolvePath(filepath.Join(filepath.Dir(cluster.DropIn), fileName))
	config := fmt.Appendf(nil, "[plugins.%q]\n%s\n", "io.containerd.cri.v1.runtime", setting)
	panicOnError(os.WriteFile(configPath, config, 0o644))
	panicOnError(b.node.Containerd.Restart())
	return func() {
		panicOnError(os.Remove(configPath))
		panicOnError(b.node.Containerd.Restart())
	}
}

// runRounds measures each variant roundCount times, and returns copies of variants with their rounds set.
// The order is shuffled in each round, so that no variant is biased by always running after the same one.
func (c *containerCreator) runRounds(ctx context.Context, roundCount int, variants ...variant) []variant {
	const (
		warmupCount = 1
		sampleCount = 17
	)
	variants = slices.Clone(variants)
	random := rand.New(rand.NewPCG(1, 1))
	for range roundCount {
		for _, i := range random.Perm(len(variants)) {
			variant := &variants[i]
			disconnect := func() {}
			if variant.connectPlugin != nil {
				disconnect = variant.connectPlugin()
			}
			time.Sleep(synchronizeDelay)
			latencies := c.measureCreations(ctx, variant.request, warmupCount+sampleCount)
			variant.rounds = append(variant.rounds, latencies[warmupCount:])
			c.disconnectPlugin(ctx, disconnect)
		}
	}
	return variants
}
