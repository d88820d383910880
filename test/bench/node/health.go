package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/renameio/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

// measureFaultDetection injects a fault into each free GPU in sequence, and measures the time until
// the node has a GPUFault Event for it and stops advertising it. Each fault except the first is
// injected immediately after the agent has polled the machine, which is the worst case.
func (b *clusterBenchmark) measureFaultDetection(ctx context.Context) samples {
	machinePath := b.node.ResolvePath(cluster.MachineFile)
	healthyMachine := must(loader.Load(machinePath, nil))
	faultyMachine := must(loader.Load(machinePath, nil))
	node := must(b.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{}))
	freeGPUs := healthyMachine.AllGPUs()
	for _, assignment := range must(apis.ReadNodeState(node)).Assignments {
		freeGPUs &^= topology.NewGPUSet(assignment.GPUs...)
	}

	var latencies samples
	faultCount := 0
	for gpuIndex := range freeGPUs.All() {
		faultyMachine.GPUs[gpuIndex].Fault = "simulated fault"
		faultCount++
		panicOnError(renameio.WriteFile(machinePath, must(json.Marshal(faultyMachine)), 0o644))
		latencies.measureCall(func() { b.waitForNodeHealth(faultyMachine.HealthyGPUs().Len(), faultCount) })
	}
	panicOnError(renameio.WriteFile(machinePath, must(json.Marshal(healthyMachine)), 0o644))
	b.waitForNodeHealth(len(healthyMachine.GPUs), faultCount)
	return latencies
}

// waitForNodeHealth waits until the node advertises expectedGPUCount GPUs and has expectedFaultCount GPUFault Events.
func (b *clusterBenchmark) waitForNodeHealth(expectedGPUCount, expectedFaultCount int) {
	panicOnError(b.WaitUntil(time.Minute, func(ctx context.Context) error {
		node := must(b.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{}))
		listOptions := metav1.ListOptions{FieldSelector: "reason=" + apis.ReasonGPUFault}
		faultCount := len(must(b.Client.CoreV1().Events("").List(ctx, listOptions)).Items)
		gpuCount := int(node.Status.Allocatable.Name(apis.ResourceVGPUNumber, "").Value())
		if gpuCount != expectedGPUCount || faultCount != expectedFaultCount {
			return fmt.Errorf("node advertises %d GPUs and has %d GPUFault Events, expected %d and %d",
				gpuCount, faultCount, expectedGPUCount, expectedFaultCount)
		}
		return nil
	}))
}
