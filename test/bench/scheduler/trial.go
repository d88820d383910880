package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

const (
	// startupDelay lets the agents send their initial Node patches before patches are counted.
	startupDelay = time.Second
	// measurementPeriod is how long measured jobs arrive.
	measurementPeriod = 45 * time.Second
	// drainDelay lets the agents publish the deletion of the last pods.
	drainDelay = 2500 * time.Millisecond
	// idlePeriod is how long the patches of nodes without pods are counted.
	idlePeriod = time.Second
)

// trial is one scenario on nodes of one machine preset, with either the product or the baseline.
type trial struct {
	scenario
	Preset     string
	Seed       uint64
	IsBaseline bool
}

func (t trial) String() string {
	return fmt.Sprintf("%s on %s, seed %d, baseline %t", t.Name, t.Preset, t.Seed, t.IsBaseline)
}

func (t trial) getSharingMode() apis.Sharing {
	if t.HasSharingJobs {
		return apis.SharingTrusted
	}
	return apis.SharingOff
}

// runTrial creates the trial's nodes, runs its jobs, and deletes all pods and nodes again.
func runTrial(client kubernetes.Interface, t trial) (counters, error) {
	ctx, stopNodes := context.WithCancel(context.Background())
	defer stopNodes()
	sim := newSimulation(client, t)
	if err := sim.setUp(ctx); err != nil {
		return counters{}, err
	}
	jobsCtx, cancelJobs := context.WithCancel(ctx)
	defer cancelJobs()
	group, jobsCtx := errgroup.WithContext(jobsCtx)
	// startTask ignores the errors of API calls that the end of the trial cancels.
	startTask := func(task func(context.Context) error) {
		group.Go(func() error {
			err := task(jobsCtx)
			if jobsCtx.Err() != nil {
				return nil //nolint:nilerr // the end of the trial is not a failure
			}
			return err
		})
	}
	err := sim.startInformers(ctx, func(claim *v1.PersistentVolumeClaim) {
		startTask(func(ctx context.Context) error { return sim.provisionVolume(ctx, claim) })
	})
	if err != nil {
		return counters{}, err
	}
	time.Sleep(startupDelay)
	sim.patchCount.Store(0)

	jobs := t.generateJobs(sim.machine, t.Seed)
	startTime := time.Now()
	for _, podJob := range jobs {
		sleepWithContext(jobsCtx, time.Until(startTime.Add(podJob.arrivalDelay)))
		startTask(func(ctx context.Context) error { return sim.runJob(ctx, podJob) })
	}
	sleepWithContext(jobsCtx, strandedTimeout+provisioningDelay)
	cancelJobs()
	jobsErr := group.Wait()

	// NodePatches must include the patch for the deletion of every submitted pod.
	drainErr := sim.drainNodes(ctx)
	sim.counters.SubmittedPods = len(jobs)
	sim.counters.NodePatches = int(sim.patchCount.Swap(0))
	time.Sleep(idlePeriod)
	sim.counters.IdleNodePatches = int(sim.patchCount.Load())

	stopNodes()
	nodes := client.CoreV1().Nodes()
	deleteErr := nodes.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{})
	return sim.counters, errors.Join(jobsErr, drainErr, deleteErr)
}
