package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const (
	nodeName = "node-1"
	// sharedPodName is a running pod with two GPUs and shared CPUs.
	sharedPodName = "shared"
	// exclusivePodName is a running pod with two GPUs and exclusive CPUs.
	exclusivePodName = "exclusive"
	// baselinePodName is a running pod that requests no GPU. The variants without the agent inject GPUs into it.
	baselinePodName = "baseline"
)

// clusterBenchmark is a cluster with one real node that runs typicalPodCount pods.
type clusterBenchmark struct {
	*cluster.Cluster
	node *cluster.Node
	// agent runs outside its pod, so that it can be started and stopped while kubelet is stopped.
	agent *cluster.Daemon
}

func benchmarkCluster(results *report.Report) {
	ctx := context.Background()
	testCluster := must(cluster.Start(cluster.Options{
		Nodes: []cluster.NodeOptions{{Name: nodeName, Machine: presetName, OnDisk: true}},
	}))
	panicOnError(testCluster.InstallChart("machine=" + cluster.MachineFile))
	benchmark := &clusterBenchmark{Cluster: testCluster, node: testCluster.Nodes[0]}

	log.Printf("starting %d pods", typicalPodCount)
	benchmark.runPods(ctx, NewPod(sharedPodName, WithTopologyMode("link"), WithGPUs(2)), NewPod(baselinePodName))
	benchmark.runPods(ctx, newCPUPods("running", typicalPodCount-3)...)
	benchmark.runPods(ctx,
		NewPod(exclusivePodName, WithTopologyMode("link"), WithGPUs(2), WithGuaranteedQoS("1", "64Mi")))
	results.AddFigure("anon_mib", 1, benchmark.measurePeakMemoryMiB(ctx))
	results.AddFigure("health_s", 1, benchmark.measureFaultDetection(ctx).getPercentileMillis(100)/1000)
	nodeCommandRows := benchmark.measureNodeCommands(ctx)

	// A running kubelet would manage the containers that measureContainerCreation creates through CRI.
	benchmark.node.Kubelet.Stop()
	benchmark.replaceAgentPod(ctx)
	benchmark.measureContainerCreation(ctx, results)

	typicalStartup := benchmark.measureAgentStartup()
	benchmark.createPods(ctx, newCPUPods("bound", largePodCount-typicalPodCount)...)
	largeStartup := benchmark.measureAgentStartup()
	offlineCommandRows := measureOfflineCommands()
	clusterCommandRows := benchmark.measureClusterCommands(ctx)

	results.AddRow("Startup and commands (median, ms)\ttypical\t10x")
	results.AddRow("agent, until ready: 250 and 2,500 pods\t%.0f\t%.0f",
		typicalStartup.getMedianMillis(), largeStartup.getMedianMillis())
	for _, row := range slices.Concat(nodeCommandRows, offlineCommandRows, clusterCommandRows) {
		results.AddRow("%s", row)
	}
	results.AddRow("")
}

// newCPUPods returns podCount pods that request no GPU and are bound to nodeName.
func newCPUPods(namePrefix string, podCount int) []*v1.Pod {
	pods := make([]*v1.Pod, podCount)
	for i := range pods {
		pods[i] = NewPod(fmt.Sprint(namePrefix, "-", i), WithNodeName(nodeName))
	}
	return pods
}

func (b *clusterBenchmark) createPods(ctx context.Context, pods ...*v1.Pod) {
	for _, pod := range pods {
		// The toleration prevents eviction when the node becomes unreachable after kubelet is stopped.
		pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute}}
		must(b.Client.CoreV1().Pods("default").Create(ctx, pod, metav1.CreateOptions{}))
	}
}

// runPods creates pods and waits until they are running. It creates them
// in batches, because starting all at once would starve the node's daemons of CPU.
func (b *clusterBenchmark) runPods(ctx context.Context, pods ...*v1.Pod) {
	const batchSize = 20
	for batch := range slices.Chunk(pods, batchSize) {
		b.createPods(ctx, batch...)
		panicOnError(b.WaitUntil(5*time.Minute, b.checkAllPodsRunning))
	}
}

func (b *clusterBenchmark) checkAllPodsRunning(ctx context.Context) error {
	pods, err := b.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Running"})
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	if len(pods.Items) > 0 {
		return fmt.Errorf("pod %s is not running: %+v", pods.Items[0].Name, pods.Items[0].Status)
	}
	return nil
}

// measurePeakMemoryMiB returns the agent's peak anonymous memory over 20 metrics scrapes.
func (b *clusterBenchmark) measurePeakMemoryMiB(ctx context.Context) float64 {
	var peakMiB float64
	for range 20 {
		must(b.QueryAgent(ctx, b.node, "/metrics"))
		peakMiB = max(peakMiB, must(b.node.GetAgentMemoryMiB(ctx)))
		time.Sleep(time.Second)
	}
	return peakMiB
}

// replaceAgentPod kills the agent in the DaemonSet's pod, and sets b.agent to a daemon that is not started yet.
func (b *clusterBenchmark) replaceAgentPod(ctx context.Context) {
	panicOnError(b.node.SignalAgent(ctx, syscall.SIGKILL))
	b.agent = b.node.NewDaemon(checkAgentReady, "env", "GOMAXPROCS=2", "gpu-affinity", "agent",
		"--node="+nodeName, "--machine="+cluster.MachineFile, "--kubeconfig="+os.Getenv("KUBECONFIG"))
	b.agent.PollInterval = 2 * time.Millisecond
}

func checkAgentReady(ctx context.Context) error {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:9402/readyz", nil))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s returned %s", request.URL, response.Status)
	}
	return nil
}

// measureAgentStartup measures the time from the start of the agent's process until /readyz succeeds.
func (b *clusterBenchmark) measureAgentStartup() samples {
	var latencies samples
	for range 5 {
		latencies.measureCall(func() { panicOnError(b.agent.Start()) })
		b.agent.Stop()
	}
	return latencies
}
