package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/labeller"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const (
	throughputNodeCount   = 1000
	throughputPodCount    = 1500
	throughputRoundCount  = 3
	throughputPreset      = "pcie-8"
	maxConcurrentRequests = 16
	bindingTimeout        = time.Minute
)

type throughputMode struct {
	name       string
	figureName string
	// isPrequeued creates all pods while the scheduler is stopped, which excludes admission from the measurement.
	isPrequeued bool
}

// measureThroughput measures the binding rate of the same jobs with and without
// the mutating admission policy, in alternating rounds, on nodes with static labels.
func measureThroughput(output *report.Report) error {
	testCluster, err := cluster.Start(cluster.Options{
		SchedulerFlags: []string{"--kube-api-qps=10000", "--kube-api-burst=10000"},
	})
	if err != nil {
		return err
	}
	if err := testCluster.InstallChart(); err != nil {
		return err
	}
	ctx := context.Background()
	err = runInParallel(throughputNodeCount, func(i int) error { return createStaticNode(ctx, testCluster.Client, i) })
	if err != nil {
		return err
	}
	output.AddRow("Pods bound per second, 1,000 nodes\twith the policy\twithout")
	for _, mode := range []throughputMode{
		{name: "from a full queue", figureName: "throughput_ratio", isPrequeued: true},
		{name: "with concurrent creation", figureName: "throughput_ratio_with_admission"},
	} {
		var productSeconds, baselineSeconds float64
		for roundIndex := range 2 * throughputRoundCount {
			isBaseline := roundIndex%2 == 1
			elapsed, err := measureBindingTime(ctx, testCluster, mode, isBaseline)
			if err != nil {
				return err
			}
			log.Printf("throughput %s, round %d: %s", mode.name, roundIndex, elapsed.Round(time.Millisecond))
			if isBaseline {
				baselineSeconds += elapsed.Seconds()
			} else {
				productSeconds += elapsed.Seconds()
			}
		}
		const bindingCount = throughputRoundCount * throughputPodCount
		output.AddRow("%s\t%.0f\t%.0f", mode.name, bindingCount/productSeconds, bindingCount/baselineSeconds)
		output.AddFigure(mode.figureName, 2, baselineSeconds/productSeconds)
	}
	output.AddRow("")
	return nil
}

func runInParallel(taskCount int, runTask func(index int) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentRequests)
	for i := range taskCount {
		group.Go(func() error { return runTask(i) })
	}
	return group.Wait()
}

// createStaticNode creates a Node with the labels of a partially allocated
// machine, and with capacity for both product and baseline pods. No agent updates it.
func createStaticNode(ctx context.Context, client kubernetes.Interface, nodeIndex int) error {
	node := buildNode(fmt.Sprint("node-", nodeIndex), nodeIndex)
	node.Status.Capacity[apis.ResourceGPU] = resource.MustParse("8")
	node, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	preset := presets.NewMachine(throughputPreset)
	manager := allocation.NewManager(preset.Simulate(preset.CPUTopology, node.Name), allocation.Config{})
	manager.SetPod(podinfotest.NewGPUPod("existing", nodeIndex%8).ToPodInfo())
	controller := labeller.New(client.CoreV1().Nodes(), labeller.Options{PublishTopology: true})
	defer controller.Close()
	controller.SetManager(manager)
	controller.SetNode(node)
	return controller.Reconcile(ctx)
}

// generateThroughputJobs returns the same jobs on every call. None has a volume or requests 8 GPUs:
// without the policy, the scheduler spreads small jobs over all nodes, and an 8-GPU job would never be bound.
func generateThroughputJobs() []job {
	random := rand.New(rand.NewPCG(1, 1))
	allocator := gpualloc.New(presets.NewMachine(throughputPreset))
	var jobs []job
	for len(jobs) < throughputPodCount {
		sample := scenario{}.sampleJob(random, allocator)
		if sample.request.GPUCount == 8 {
			continue
		}
		sample.name = fmt.Sprint("job-", len(jobs))
		sample.hasVolume = false
		jobs = append(jobs, sample)
	}
	return jobs
}

// measureBindingTime creates the pods, returns the time from the first binding to the last, and deletes the pods.
func measureBindingTime(
	ctx context.Context, testCluster *cluster.Cluster, mode throughputMode, isBaseline bool,
) (time.Duration, error) {
	jobs := generateThroughputJobs()
	pods := testCluster.Client.CoreV1().Pods("default")
	podList, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	watchOptions := metav1.ListOptions{FieldSelector: "spec.nodeName!=", ResourceVersion: podList.ResourceVersion}
	bindings, err := pods.Watch(ctx, watchOptions)
	if err != nil {
		return 0, err
	}
	defer bindings.Stop()

	createResult := make(chan error, 1)
	createPods := func() {
		createResult <- runInParallel(len(jobs), func(i int) error {
			_, err := pods.Create(ctx, jobs[i].buildPod(isBaseline), metav1.CreateOptions{})
			return err
		})
	}
	if mode.isPrequeued {
		testCluster.Scheduler.Stop()
		createPods()
		if err := testCluster.Scheduler.Start(); err != nil {
			return 0, fmt.Errorf("restart kube-scheduler: %w", err)
		}
	} else {
		go createPods()
	}
	elapsed, bindingErr := waitForBindings(bindings, len(jobs))
	createErr := <-createResult
	deleteErr := runInParallel(len(jobs), func(i int) error {
		return pods.Delete(ctx, jobs[i].name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	})
	return elapsed, errors.Join(bindingErr, createErr, deleteErr)
}

// waitForBindings waits for podCount Added events on bindings, and returns the time from the first to the last.
func waitForBindings(bindings watch.Interface, podCount int) (time.Duration, error) {
	var firstBindingTime time.Time
	for boundCount := range podCount {
		select {
		case event := <-bindings.ResultChan():
			if event.Type != watch.Added {
				return 0, fmt.Errorf("unexpected watch event after %d bindings: %v", boundCount, event)
			}
			firstBindingTime = cmp.Or(firstBindingTime, time.Now())
		case <-time.After(bindingTimeout):
			return 0, fmt.Errorf("no binding for %s after %d of %d pods", bindingTimeout, boundCount, podCount)
		}
	}
	return time.Since(firstBindingTime), nil
}
