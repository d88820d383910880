package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// gpuReleaseTimeout bounds the wait for all GPUs to be free after the last pod is deleted.
const gpuReleaseTimeout = 2 * time.Minute

// failureFigure is a reported count that must be 0.
type failureFigure struct {
	name  string
	count int
	// countsByChecker, if set, identifies the affected containers.
	countsByChecker map[string]int
}

// evaluateResults adds the figures of the run to results, and returns an error for each failure count above 0.
func (s *soakTest) evaluateResults(results *report.Report) error {
	// Kills are counted first, because countLeakedGPUs deletes the persistent pods.
	killCounts, err := s.countUnexpectedKills()
	if err != nil {
		return err
	}
	leakedGPUCount, leakErr := s.countLeakedGPUs()
	events, readErr := s.readCheckerLog()
	results.AddFigure("pods", 0, float64(s.completedPodCount.Load()))
	results.AddFigure("containers_witnessed", 0, float64(len(events[runningEvent])))
	errs := []error{leakErr}
	for _, figure := range []failureFigure{
		{"double_allocations", len(events[overcommittedEvent]), events[overcommittedEvent]},
		{"started_without_gpus", len(events[wrongGPUCountEvent]), events[wrongGPUCountEvent]},
		{"leaked_grants", leakedGPUCount, nil},
		{"running_pods_killed", len(killCounts), killCounts},
		{"pods_rejected", int(s.rejectedPodCount.Load()), nil},
		{"pods_stuck", int(s.timedOutPodCount.Load()), nil},
	} {
		results.AddFigure(figure.name, 0, float64(figure.count))
		if figure.count > 0 {
			errs = append(errs,
				fmt.Errorf("%s is %d, expected 0: %v", figure.name, figure.count, figure.countsByChecker))
		}
	}
	failureErr := errors.Join(errs...)
	if failureErr != nil {
		for _, node := range s.Nodes {
			log.Print(node.ReadAgentLog())
		}
	}
	return errors.Join(failureErr, readErr)
}

// countUnexpectedKills returns the kills in the checker log, and adds the persistent pods that are not running.
// The log does not show a persistent container that received SIGKILL and has not restarted.
func (s *soakTest) countUnexpectedKills() (map[string]int, error) {
	events, err := s.readCheckerLog()
	if err != nil {
		return nil, err
	}
	killCounts := events.countUnexpectedKills()
	for _, pod := range newPersistentPods() {
		containerName := pod.Spec.Containers[0].Name
		isRunning := slices.ContainsFunc(s.Nodes, func(node *cluster.Node) bool {
			_, err := node.GetContainerPID(context.Background(), metav1.NamespaceDefault, pod.Name, containerName)
			return err == nil
		})
		if !isRunning {
			killCounts[pod.Name+"/"+containerName] = 1
		}
	}
	return killCounts, nil
}

// countLeakedGPUs deletes the persistent pods and returns the number of GPUs that remain allocated.
// If there are none, it verifies that a pod on each node can use all of the node's GPUs.
func (s *soakTest) countLeakedGPUs() (int, error) {
	var errs []error
	for _, pod := range newPersistentPods() {
		errs = append(errs, s.deletePod(pod.Name, defaultGracePeriodSeconds))
	}
	leakedGPUCount, err := s.waitForFreeGPUs()
	if err != nil {
		errs = append(errs, err)
		return leakedGPUCount, errors.Join(errs...)
	}
	for _, pod := range []*v1.Pod{
		NewPod("all-gpus-resource", withWholeGPUChecker(nodeGPUCount, 0), WithGPUs(nodeGPUCount)),
		NewPod("all-gpus-claim", withWholeGPUChecker(nodeGPUCount, 0), withClaim(nodeGPUCount)),
	} {
		errs = append(errs, s.createPodAndWait(pod, v1.PodSucceeded))
	}
	return 0, errors.Join(errs...)
}

// waitForFreeGPUs waits until every GPU is free. On timeout it returns the number of allocated GPUs
// on the first node that has any. All GPUs of a node count as allocated if its state cannot be read.
func (s *soakTest) waitForFreeGPUs() (int, error) {
	var allocatedGPUCount int
	err := s.WaitUntil(gpuReleaseTimeout, func(ctx context.Context) error {
		for _, node := range s.Nodes {
			state, err := s.GetNodeState(ctx, node)
			if err != nil {
				allocatedGPUCount = nodeGPUCount
				return fmt.Errorf("reading the state of node %s: %w", node.Name, err)
			}
			allocatedGPUCount = nodeGPUCount - state.Free.GPUs
			if allocatedGPUCount > 0 {
				return fmt.Errorf("node %s has %d allocated GPUs: %+v", node.Name, allocatedGPUCount, state)
			}
		}
		return nil
	})
	return allocatedGPUCount, err
}
