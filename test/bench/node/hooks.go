package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/containerd/nri/pkg/api"
	defaultvalidator "github.com/containerd/nri/plugins/default-validator"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
)

// lifecycleLatencies has the latencies of the NRI requests in a container's lifecycle.
type lifecycleLatencies struct {
	create, postStart, update, stop samples
}

// synchronizeLatencies has the latencies of Synchronize requests.
type synchronizeLatencies struct {
	// rpc excludes the time in which the runtime encodes the request, and total includes it.
	rpc, total samples
	// baselineTotal is the total for a fixedResponsePlugin, which ignores the request.
	baselineTotal samples
}

// hookLatencies has the results for one container count.
type hookLatencies struct {
	// unvalidatedGPU and baselineCreate are measured without the default validator, and the other lifecycles with it.
	unvalidatedGPU lifecycleLatencies
	baselineCreate samples
	gpu            lifecycleLatencies
	noGPU          lifecycleLatencies
	exclusiveCPUs  lifecycleLatencies
	synchronize    synchronizeLatencies
	claims         claimLatencies
}

func benchmarkHooks(results *report.Report) {
	typical := measureHooks(typicalPodCount)
	large := measureHooks(largePodCount)
	addRow := func(name string, typicalSamples, largeSamples samples) {
		results.AddRow("%s\t%s\t%s", name, typicalSamples, largeSamples)
	}
	results.AddRow("Through NRI (ms)\t250 containers: p50\tp99\t2,500: p50\tp99")
	addRow("CreateContainer, 2 GPUs", typical.unvalidatedGPU.create, large.unvalidatedGPU.create)
	addRow("CreateContainer, fixed-response plugin", typical.baselineCreate, large.baselineCreate)
	addRow("CreateContainer with default validator, 2 GPUs", typical.gpu.create, large.gpu.create)
	addRow("CreateContainer with default validator, no GPU", typical.noGPU.create, large.noGPU.create)
	addRow("CreateContainer with default validator, exclusive CPUs",
		typical.exclusiveCPUs.create, large.exclusiveCPUs.create)
	addRow("PostStartContainer", typical.unvalidatedGPU.postStart, large.unvalidatedGPU.postStart)
	addRow("UpdateContainer", typical.unvalidatedGPU.update, large.unvalidatedGPU.update)
	addRow("StopContainer", typical.unvalidatedGPU.stop, large.unvalidatedGPU.stop)
	addRow("StopContainer, exclusive CPUs", typical.exclusiveCPUs.stop, large.exclusiveCPUs.stop)
	addRow("Synchronize, RPC only", typical.synchronize.rpc, large.synchronize.rpc)
	addRow("Synchronize with request encoding", typical.synchronize.total, large.synchronize.total)
	addRow("Synchronize with request encoding, fixed-response plugin",
		typical.synchronize.baselineTotal, large.synchronize.baselineTotal)
	addRow("DRA prepare, without gRPC", typical.claims.prepare, large.claims.prepare)
	addRow("DRA unprepare, without gRPC", typical.claims.unprepare, large.claims.unprepare)
	results.AddRow("")

	baselineP99 := typical.baselineCreate.getPercentileMillis(99)
	results.AddFigure("hook_ratio", 2, typical.unvalidatedGPU.create.getPercentileMillis(99)/baselineP99)
	results.AddFigure("hook_ratio_with_validator", 2, typical.gpu.create.getPercentileMillis(99)/baselineP99)
	results.AddFigure("sync_ms", 1, large.synchronize.rpc.getMedianMillis())
	results.AddFigure("sync_ms_with_encoding", 1, large.synchronize.total.getMedianMillis())
	results.AddFigure("sync_ms_with_encoding_peer", 1, large.synchronize.baselineTotal.getMedianMillis())
}

// measureHooks measures every hook on a node that runs containerCount other containers.
func measureHooks(containerCount int) hookLatencies {
	log.Printf("measuring the NRI hooks with %d containers", containerCount)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	validatingRuntime := startNRIRuntime(defaultvalidator.DefaultValidatorConfig{Enable: true})
	defer validatingRuntime.Stop()
	nonValidatingRuntime := startNRIRuntime(defaultvalidator.DefaultValidatorConfig{Enable: false})
	defer nonValidatingRuntime.Stop()
	baselineRuntime := startNRIRuntime(defaultvalidator.DefaultValidatorConfig{Enable: false})
	defer baselineRuntime.Stop()

	plugin, store := newAgentPlugin(ctx, validatingRuntime.directory)
	baselinePlugin := &fixedResponsePlugin{}
	validatingRuntime.connectPlugin(ctx, nri.ConnectValidator)
	validatingRuntime.connectPlugin(ctx, plugin.Connect)
	baselineRuntime.connectPlugin(ctx, baselinePlugin.connect)
	backgroundPods := validatingRuntime.runBackgroundPods(ctx, plugin.Manager, containerCount)
	nonValidatingRuntime.copyContainersFrom(validatingRuntime)
	nonValidatingRuntime.connectPlugin(ctx, plugin.Connect)

	var latencies hookLatencies
	benchmark := &hookBenchmark{manager: plugin.Manager, random: rand.New(rand.NewPCG(1, 1))}
	for i := range 2000 * typicalPodCount / containerCount {
		pod := podinfotest.NewGPUPod(fmt.Sprint("gpu-", i), 2).WithTopologyMode("link")
		// The baseline plugin returns the agent's adjustment, so that both responses have the same size.
		baselinePlugin.adjustment = benchmark.runLifecycle(ctx, nonValidatingRuntime, pod, &latencies.unvalidatedGPU)
		benchmark.runLifecycle(ctx, validatingRuntime, pod, &latencies.gpu)
		podSandbox, container := newSandboxAndContainer(pod)
		benchmark.measureRequest(&latencies.baselineCreate, func() {
			must(baselineRuntime.CreateContainer(ctx, &api.CreateContainerRequest{
				Pod:       podSandbox,
				Container: container,
			}))
		})
	}
	for i := range 200 {
		cpuPod := podinfotest.New(fmt.Sprint("no-gpu-", i)).WithContainer("main")
		benchmark.runLifecycle(ctx, validatingRuntime, cpuPod, &latencies.noGPU)
		exclusivePod := podinfotest.NewGPUPod(fmt.Sprint("exclusive-", i), 2).
			WithTopologyMode("link").
			WithGuaranteedQoS()
		benchmark.runLifecycle(ctx, validatingRuntime, exclusivePod, &latencies.exclusiveCPUs)
	}
	latencies.claims = measureClaims(ctx, plugin.Manager, store)
	latencies.synchronize = measureSynchronize(ctx, validatingRuntime, backgroundPods, baselinePlugin)
	return latencies
}

// hookBenchmark sends timed NRI requests to the plugin that uses manager.
type hookBenchmark struct {
	manager *allocation.Manager
	random  *rand.Rand
}

// measureRequest sleeps before it measures sendRequest, so that the request includes thread wake-up latency, as
// on a real node. The delay is random because a constant one would synchronize with the agent's timers.
func (b *hookBenchmark) measureRequest(latencies *samples, sendRequest func()) {
	time.Sleep(time.Duration(1+b.random.IntN(3)) * time.Millisecond)
	latencies.measureCall(sendRequest)
}

// runLifecycle creates, starts, updates and stops the container of pod, and returns its adjustment.
func (b *hookBenchmark) runLifecycle(
	ctx context.Context, runtime *nriRuntime, pod podinfotest.Pod, latencies *lifecycleLatencies,
) *api.ContainerAdjustment {
	podSandbox, container := newSandboxAndContainer(pod)
	b.manager.SetPod(pod.ToPodInfo())
	var adjustment *api.ContainerAdjustment
	b.measureRequest(&latencies.create, func() {
		request := &api.CreateContainerRequest{Pod: podSandbox, Container: container}
		adjustment = must(runtime.CreateContainer(ctx, request)).GetAdjust()
	})
	b.measureRequest(&latencies.postStart, func() {
		request := &api.PostStartContainerRequest{Pod: podSandbox, Container: container}
		panicOnError(runtime.PostStartContainer(ctx, request))
	})
	b.measureRequest(&latencies.update, func() {
		must(runtime.UpdateContainer(ctx, &api.UpdateContainerRequest{
			Pod:            podSandbox,
			Container:      container,
			LinuxResources: newCPUResources(4),
		}))
	})
	b.measureRequest(&latencies.stop, func() {
		must(runtime.StopContainer(ctx, &api.StopContainerRequest{Pod: podSandbox, Container: container}))
	})
	b.manager.RemovePod(pod.ToPodInfo())
	return adjustment
}

// measureSynchronize simulates agent restarts. For each restart it connects a
// new plugin, and then baselinePlugin, to a new runtime that has the containers of source.
func measureSynchronize(
	ctx context.Context, source *nriRuntime, pods []podinfotest.Pod, baselinePlugin *fixedResponsePlugin,
) synchronizeLatencies {
	var latencies synchronizeLatencies
	for range 11 {
		runtime := startNRIRuntime(defaultvalidator.DefaultValidatorConfig{Enable: true})
		runtime.copyContainersFrom(source)
		plugin, _ := newAgentPlugin(ctx, runtime.directory)
		for _, pod := range pods {
			plugin.Manager.SetPod(pod.ToPodInfo())
		}
		pluginLatency := runtime.connectPlugin(ctx, plugin.Connect)
		latencies.total = append(latencies.total, pluginLatency)
		latencies.rpc = append(latencies.rpc, runtime.synchronizeRPCTime)
		baselineLatency := runtime.connectPlugin(ctx, baselinePlugin.connect)
		latencies.baselineTotal = append(latencies.baselineTotal, baselineLatency)
		runtime.Stop()
	}
	return latencies
}
