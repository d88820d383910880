package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
)

// measureCommand returns the median run time of commandLine, in milliseconds.
// It panics unless the command exits with expectedExitCode.
func measureCommand(expectedExitCode int, commandLine string) float64 {
	var latencies samples
	for range 7 {
		var err error
		latencies.measureCall(func() { _, err = cluster.RunCommand("", strings.Fields(commandLine)...) })
		if !hasExitCode(err, expectedExitCode) {
			log.Panicf("command %q did not exit with code %d: %v", commandLine, expectedExitCode, err)
		}
	}
	return latencies.getMedianMillis()
}

// hasExitCode reports whether err, the result of running a command, corresponds to exitCode.
func hasExitCode(err error, exitCode int) bool {
	if exitCode == 0 {
		return err == nil
	}
	exitErr, ok := errors.AsType[*exec.ExitError](err)
	return ok && exitErr.ExitCode() == exitCode
}

// measureOfflineCommands returns a report row for each command that needs no cluster.
func measureOfflineCommands() []string {
	largeMachine := gpualloctest.GenerateMachine(rand.New(rand.NewPCG(7, 7)), 64)
	largeMachinePath := filepath.Join(sandbox.GetTmpfsDirectory(), "large.json")
	panicOnError(os.WriteFile(largeMachinePath, must(json.Marshal(largeMachine)), 0o644))
	var rows []string
	for _, arguments := range []string{"show", "place --gpus 4"} {
		typicalMillis := measureCommand(0, "gpu-affinity "+arguments+" --machine "+presetName)
		largeMillis := measureCommand(0, "gpu-affinity "+arguments+" --machine "+largeMachinePath)
		rows = append(rows, fmt.Sprintf("%s: 8 and 64 GPUs\t%.0f\t%.0f", arguments, typicalMillis, largeMillis))
	}
	return rows
}

// measureNodeCommands returns a report row for each command that runs in a container on the node.
func (b *clusterBenchmark) measureNodeCommands(ctx context.Context) []string {
	agentPod := must(b.GetAgentPod(ctx, b.node))
	execInAgentPod := "kubectl -n " + cluster.Namespace + " exec " + agentPod.Name + " -- gpu-affinity "
	versionMillis := measureCommand(0, execInAgentPod+"--version")
	probeMillis := measureCommand(0, "kubectl exec "+sharedPodName+" -- gpu-affinity probe")
	doctorMillis := measureCommand(0, execInAgentPod+"doctor")
	return []string{
		fmt.Sprintf("--version, through kubectl exec\t%.0f\t", versionMillis),
		fmt.Sprintf("probe, through kubectl exec\t%.0f\t", probeMillis),
		fmt.Sprintf("doctor, through kubectl exec\t%.0f\t", doctorMillis),
	}
}

// measureClusterCommands returns a report row for each command that reads
// the whole cluster, measured with 100 and with 1,000 copies of the Node object.
func (b *clusterBenchmark) measureClusterCommands(ctx context.Context) []string {
	log.Print("measuring the cluster commands")
	b.createPods(ctx, NewPod("pending", WithGPUs(9)))
	template := must(b.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{}))
	// Without this label, the agent's DaemonSet does not select the copies.
	delete(template.Labels, v1.LabelOSStable)
	commands := []struct {
		arguments        string
		expectedExitCode int
	}{
		{arguments: "status"},
		{arguments: "explain " + sharedPodName},
		{arguments: "explain pending"},
		{arguments: "cleanup", expectedExitCode: 1},
	}
	var rows []string
	for _, command := range commands {
		rows = append(rows, command.arguments+": 100 and 1,000 nodes")
	}
	for nodeCount := 1; nodeCount <= 1000; nodeCount++ {
		b.createNodeCopy(ctx, template, fmt.Sprint("copy-", nodeCount))
		if nodeCount != 100 && nodeCount != 1000 {
			continue
		}
		for i, command := range commands {
			medianMillis := measureCommand(command.expectedExitCode, "gpu-affinity "+command.arguments)
			rows[i] += fmt.Sprintf("\t%.0f", medianMillis)
		}
	}
	return rows
}

// createNodeCopy creates a Node with the labels, annotations and status of template, and binds three GPU pods to it.
func (b *clusterBenchmark) createNodeCopy(ctx context.Context, template *v1.Node, name string) {
	node := &v1.Node{Name: name, Labels: template.Labels, Annotations: template.Annotations, Status: template.Status}
	must(b.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}))
	for i := range 3 {
		b.createPods(ctx, NewPod(fmt.Sprint(name, "-", i), WithNodeName(name), WithGPUs(2)))
	}
}
