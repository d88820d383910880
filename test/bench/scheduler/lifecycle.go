package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// The delays of the simulated kubelet. A job's lifetime includes containerStartDelay and containerStopDelay.
const (
	podSyncDelay        = 20 * time.Millisecond
	containerStartDelay = 300 * time.Millisecond
	containerStopDelay  = 300 * time.Millisecond
	containerRetryDelay = 13 * time.Second
)

// A job is stranded if it has not started although, at every poll during strandedTimeout, some node had capacity.
const (
	strandedTimeout      = 5 * time.Second
	strandedPollInterval = 100 * time.Millisecond
)

const scaleDownGracePeriodSeconds = 30

// sleepWithContext returns true after delay, or false as soon as ctx is canceled.
func sleepWithContext(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

// runJob simulates one pod from its creation to its deletion, or until ctx is canceled, and records its counters.
func (s *simulation) runJob(ctx context.Context, podJob job) error {
	var jobCounters counters
	defer func() { s.recordJob(podJob, jobCounters) }()
	updates, err := s.createPod(ctx, podJob)
	if err != nil {
		return err
	}
	jobCounters.Pods = 1
	jobCounters.WholeNodePods = boolToInt(podJob.request.GPUCount == len(s.machine.GPUs))

	pendingCtx, stopPolling := context.WithCancel(ctx)
	isStranded := make(chan bool, 1)
	go func() { isStranded <- s.waitUntilStranded(pendingCtx, podJob) }()
	defer func() {
		stopPolling()
		jobCounters.StrandedPods = boolToInt(<-isStranded)
	}()

	pod, wasUnschedulable := waitForBinding(ctx, updates)
	if wasUnschedulable {
		jobCounters.UnschedulableWholeNodePods = jobCounters.WholeNodePods
	}
	if pod == nil {
		return nil
	}
	jobCounters.BoundPods = 1
	jobCounters.StrictPods = boolToInt(podJob.request.IsStrict())

	nodeKubelet := s.kubelets[pod.Spec.NodeName]
	sleepWithContext(ctx, podSyncDelay)
	if err := nodeKubelet.admitPod(pod, podJob); err != nil {
		log.Printf("%s: kubelet admission failed: %v", s.trial, err)
		jobCounters.RejectedPods = 1
		return s.deletePod(ctx, pod, 0)
	}
	var gpus topology.GPUSet
	startDelay := containerStartDelay
	for gpus == 0 {
		if !sleepWithContext(ctx, startDelay) {
			return nil
		}
		gpus, err = nodeKubelet.allocateGPUs(pod, podJob)
		if err != nil {
			jobCounters.MisplacedPods = 1
			jobCounters.MisplacedStrictPods = jobCounters.StrictPods
		}
		startDelay = containerRetryDelay
	}
	stopPolling()
	isOvercommitted := nodeKubelet.recordPodStart(pod, gpus)
	jobCounters.OvercommittedPods = boolToInt(isOvercommitted)
	jobCounters.MultiGPUPods = boolToInt(gpus.Len() > 1)
	jobCounters.DegradedPods = boolToInt(s.isDegraded(gpus))

	if !sleepWithContext(ctx, podJob.lifetime-containerStartDelay-containerStopDelay) {
		return nil
	}
	return s.terminatePod(ctx, pod, podJob, gpus)
}

// recordJob adds jobCounters to the trial's counters. For a warm-up job, only the correctness failures are added.
func (s *simulation) recordJob(podJob job, jobCounters counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !podJob.isMeasured {
		jobCounters = counters{RejectedPods: jobCounters.RejectedPods, OvercommittedPods: jobCounters.OvercommittedPods}
	}
	s.counters.add(jobCounters)
}

// createPod creates the job's pod, and returns a channel of its updates up to and including the binding.
func (s *simulation) createPod(ctx context.Context, podJob job) (<-chan *v1.Pod, error) {
	pod := podJob.buildPod(s.IsBaseline)
	updates := make(chan *v1.Pod, 1000)
	s.podUpdates.Store(podJob.name, updates)
	if podJob.isReplica {
		replicaSet := s.replicaSets[podJob.request.GPUCount]
		owner := metav1.NewControllerRef(replicaSet, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
		pod.Labels = replicaSet.Spec.Template.Labels
		pod.OwnerReferences = []metav1.OwnerReference{*owner}
		pod.Spec.RestartPolicy = v1.RestartPolicyAlways
	}
	if podJob.hasVolume {
		if err := s.createVolumeClaim(ctx, podJob.name); err != nil {
			return nil, err
		}
	}
	_, err := s.client.CoreV1().Pods(s.namespace).Create(ctx, pod, metav1.CreateOptions{})
	return updates, err
}

// waitForBinding returns the first update that has a nodeName, or nil if ctx is canceled before that.
func waitForBinding(ctx context.Context, updates <-chan *v1.Pod) (boundPod *v1.Pod, wasUnschedulable bool) {
	isUnschedulable := func(condition v1.PodCondition) bool { return condition.Reason == v1.PodReasonUnschedulable }
	for {
		select {
		case <-ctx.Done():
			return nil, wasUnschedulable
		case pod := <-updates:
			wasUnschedulable = wasUnschedulable || slices.ContainsFunc(pod.Status.Conditions, isUnschedulable)
			if pod.Spec.NodeName != "" {
				return pod, wasUnschedulable
			}
		}
	}
}

// terminatePod stops the pod's container and deletes the pod. A replica is scaled down,
// so its graceful deletion begins before its container stops. The containers of other pods exit first.
func (s *simulation) terminatePod(ctx context.Context, pod *v1.Pod, podJob job, gpus topology.GPUSet) error {
	var scaleDownErr error
	if podJob.isReplica {
		scaleDownErr = s.deletePod(ctx, pod, scaleDownGracePeriodSeconds)
		sleepWithContext(ctx, podSyncDelay)
	}
	nodeKubelet := s.kubelets[pod.Spec.NodeName]
	nodeKubelet.recordPodExit(pod, gpus)
	nodeKubelet.releaseGPUs(pod.UID, gpus)
	sleepWithContext(ctx, containerStopDelay)
	nodeKubelet.removePod(pod)
	deleteErr := s.deletePod(ctx, pod, 0)
	return errors.Join(scaleDownErr, deleteErr)
}

func (s *simulation) deletePod(ctx context.Context, pod *v1.Pod, gracePeriodSeconds int64) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: &gracePeriodSeconds}
	return s.client.CoreV1().Pods(s.namespace).Delete(ctx, pod.Name, options)
}

// waitUntilStranded returns true when pendingJob is stranded, or false if ctx is canceled before that.
// The timeout of a job with a volume is longer by provisioningDelay.
func (s *simulation) waitUntilStranded(ctx context.Context, pendingJob job) bool {
	timeout := strandedTimeout
	if pendingJob.hasVolume {
		timeout += provisioningDelay
	}
	feasibleSince := time.Now()
	for sleepWithContext(ctx, strandedPollInterval) {
		if !s.hasFeasibleNode(pendingJob) {
			feasibleSince = time.Now()
		} else if time.Since(feasibleSince) >= timeout {
			return true
		}
	}
	return false
}

func (s *simulation) hasFeasibleNode(pendingJob job) bool {
	for _, nodeKubelet := range s.kubelets {
		if nodeKubelet.hasCapacityFor(pendingJob) {
			return true
		}
	}
	return false
}

// isDegraded reports whether gpus has a slower bottleneck link or spans more NUMA nodes
// than the best set of the same size, which a brute-force oracle finds on the empty machine.
func (s *simulation) isDegraded(gpus topology.GPUSet) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	bestSet := s.oracle.FindBestSet(gpualloc.Request{GPUCount: gpus.Len()}, gpualloc.NewCandidates(s.machine.AllGPUs()))
	return s.oracle.ComputeBottleneckLink(gpus) < s.oracle.ComputeBottleneckLink(bestSet) ||
		s.oracle.CountNUMANodes(gpus) > s.oracle.CountNUMANodes(bestSet)
}

func boolToInt(value bool) int {
	if value {
		return 1
	}
	return 0
}
