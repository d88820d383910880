// Command soak runs $PODS pods of every GPU request type on two real nodes, one with extended resources and GPU
// sharing and one with DRA, while it kills the agents, containerd, kubelet and the API server at random intervals.
// Each container runs the toolbox's allocation checker. $SEED determines the pods and the crashes.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const (
	machinePreset      = "dgx1-v100"
	nodeGPUCount       = 8
	concurrentPodCount = 10
)

// soakTest is the state of one run.
type soakTest struct {
	*cluster.Cluster
	podCount int
	// completedPodCount includes rejected and timed-out pods.
	completedPodCount atomic.Int64
	// rejectedPodCount counts the pods that kubelet moved to the Failed phase.
	rejectedPodCount atomic.Int64
	// timedOutPodCount counts the pods that did not reach their expected state within podTimeout.
	timedOutPodCount atomic.Int64
}

func main() {
	log.SetFlags(log.Ltime)
	cluster.RequireRoot()
	cluster.EnterSandbox()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	podCount, err := strconv.Atoi(cmp.Or(os.Getenv("PODS"), "500"))
	if err != nil {
		return fmt.Errorf("parsing $PODS: %w", err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	if err != nil {
		return fmt.Errorf("parsing $SEED: %w", err)
	}
	testCluster, err := cluster.Start(cluster.Options{Nodes: []cluster.NodeOptions{
		{Name: "resources"},
		{Name: "dra", Labels: []string{apis.LabelAPI + "=dra"}},
	}})
	if err != nil {
		return err
	}
	if err := testCluster.InstallChart("machine="+machinePreset, "sharing=trusted", "nics={mlx5_*}"); err != nil {
		return err
	}
	if err := createClaimTemplates(); err != nil {
		return err
	}
	soak := &soakTest{Cluster: testCluster, podCount: podCount}
	if err := soak.startPersistentPods(); err != nil {
		return err
	}

	injector := newCrashInjector(soak, rand.New(rand.NewPCG(seed, 1)))
	injectorCtx, stopInjector := context.WithCancel(context.Background())
	defer stopInjector()
	var injectorGroup errgroup.Group
	injectorGroup.Go(func() error { return injector.run(injectorCtx) })
	podsErr := soak.runPods(rand.New(rand.NewPCG(seed, 2)))
	stopInjector()
	injectorErr := injectorGroup.Wait()
	if err := errors.Join(podsErr, injectorErr); err != nil {
		return err
	}

	var results report.Report
	crashesErr := injector.reportCrashes(&results)
	resultsErr := soak.evaluateResults(&results)
	results.Print()
	return errors.Join(crashesErr, resultsErr)
}
