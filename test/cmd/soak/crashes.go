package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// component is a process that crashInjector kills.
type component string

const (
	agentComponent      component = "agent"
	containerdComponent component = "containerd"
	kubeletComponent    component = "kubelet"
	apiServerComponent  component = "API server"
)

// crashInjector kills a component every 4 to 13 seconds. It does not kill agents during the last third
// of the pods, because memory growth is measurable only in a process that is not restarted.
type crashInjector struct {
	soak        *soakTest
	random      *rand.Rand
	crashCounts map[component]int
	// memorySamplesMiB has the memory of the first node's agent at each iteration during the last third of the pods.
	memorySamplesMiB []float64
}

func newCrashInjector(soak *soakTest, random *rand.Rand) *crashInjector {
	return &crashInjector{soak: soak, random: random, crashCounts: map[component]int{}}
}

// run injects crashes until ctx is canceled or a component fails to restart.
func (c *crashInjector) run(ctx context.Context) error {
	for iteration := 0; ; iteration++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(4+c.random.IntN(10)) * time.Second):
		}
		node := c.soak.Nodes[c.random.IntN(3)/2] // the first node with probability 2/3
		if err := c.runIteration(ctx, iteration, node); err != nil {
			return err
		}
	}
}

// runIteration kills at most one component: the API server, or a process of node.
func (c *crashInjector) runIteration(ctx context.Context, iteration int, node *cluster.Node) error {
	isMeasuringMemory := 3*int(c.soak.completedPodCount.Load()) > 2*c.soak.podCount
	if isMeasuringMemory {
		c.sampleAgentMemory(ctx)
	}
	// The order is round-robin, so that even a short run kills every component.
	targets := []component{
		agentComponent, containerdComponent, agentComponent, kubeletComponent, agentComponent, apiServerComponent,
	}
	target := targets[iteration%len(targets)]
	var restartErr error
	switch target {
	case agentComponent:
		// SignalAgent fails if the agent has not restarted since its previous crash.
		isKilled := !isMeasuringMemory && node.SignalAgent(ctx, syscall.SIGKILL) == nil
		if !isKilled {
			return nil
		}
	case containerdComponent:
		restartErr = node.Containerd.Restart()
	case kubeletComponent:
		restartErr = node.Kubelet.Restart()
	case apiServerComponent:
		// Only every fourth round, because the node with GPU sharing accepts no new pods for a minute after an outage.
		if round := iteration / len(targets); round%4 != 0 {
			return nil
		}
		restartErr = c.soak.APIServer.Restart()
	}
	if restartErr != nil {
		return fmt.Errorf("restarting %s: %w", target, restartErr)
	}
	c.crashCounts[target]++
	return nil
}

// sampleAgentMemory records no sample if the agent or containerd is restarting.
func (c *crashInjector) sampleAgentMemory(ctx context.Context) {
	if memoryMiB, err := c.soak.Nodes[0].GetAgentMemoryMiB(ctx); err == nil {
		c.memorySamplesMiB = append(c.memorySamplesMiB, memoryMiB)
	}
}

// reportCrashes adds the crash counts and the agent's peak memory to results. It fails if there was no crash.
func (c *crashInjector) reportCrashes(results *report.Report) error {
	results.AddRow("Killed\ttimes")
	for _, target := range slices.Sorted(maps.Keys(c.crashCounts)) {
		results.AddRow("%s\t%d", target, c.crashCounts[target])
	}
	results.AddRow("")
	if middleIndex := len(c.memorySamplesMiB) / 2; middleIndex > 0 {
		results.AddFigure("anon_mib_earlier", 1, slices.Max(c.memorySamplesMiB[:middleIndex]))
		results.AddFigure("anon_mib_later", 1, slices.Max(c.memorySamplesMiB[middleIndex:]))
	}
	if len(c.crashCounts) == 0 {
		return errors.New("the soak test finished before the first crash; increase $PODS")
	}
	return nil
}
