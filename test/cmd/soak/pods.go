package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// podTimeout bounds each wait for a pod, including the delays that crashes cause.
	podTimeout = 8 * time.Minute
	// podPollDelay is added to the poll interval of WaitUntil.
	podPollDelay              = 400 * time.Millisecond
	defaultGracePeriodSeconds = 2
)

// runPods runs s.podCount random pods, concurrentPodCount at a time.
func (s *soakTest) runPods(random *rand.Rand) error {
	var workers errgroup.Group
	workers.SetLimit(concurrentPodCount)
	for i := range s.podCount {
		scenario := generateScenario(i, random)
		workers.Go(func() error { return s.runScenario(scenario) })
	}
	return workers.Wait()
}

// runScenario creates the pod, waits for its expected state and deletes it. A pod that fails
// or times out is counted, and is not an error.
func (s *soakTest) runScenario(scenario podScenario) error {
	if err := s.createPod(scenario.pod); err != nil {
		return err
	}
	pod, err := s.waitForPod(scenario.pod.Name, func(pod *v1.Pod) bool {
		return pod.Status.Phase == v1.PodFailed || hasExpectedState(pod, scenario.termination)
	})
	switch {
	case err != nil:
		log.Print(err)
		s.timedOutPodCount.Add(1)
	case pod.Status.Phase == v1.PodFailed:
		log.Printf("pod %s has failed: %s", pod.Name, pod.Status.Message)
		s.rejectedPodCount.Add(1)
	}
	completedCount := s.completedPodCount.Add(1)
	if completedCount%50 == 0 {
		log.Printf("%d of %d pods", completedCount, s.podCount)
	}
	if scenario.termination == deleteImmediately {
		return s.deletePod(scenario.pod.Name, 0)
	}
	return s.deletePod(scenario.pod.Name, defaultGracePeriodSeconds)
}

// hasExpectedState reports whether pod is in the state in which the soak test deletes it.
func hasExpectedState(pod *v1.Pod, termination terminationMode) bool {
	switch termination {
	case deleteAfterRestart:
		return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
	case runToCompletion:
		return pod.Status.Phase == v1.PodSucceeded
	default:
		return pod.Status.Phase == v1.PodRunning
	}
}

func (s *soakTest) startPersistentPods() error {
	for _, pod := range newPersistentPods() {
		if err := s.createPodAndWait(pod, v1.PodRunning); err != nil {
			return err
		}
	}
	return nil
}

func (s *soakTest) createPodAndWait(pod *v1.Pod, phase v1.PodPhase) error {
	if err := s.createPod(pod); err != nil {
		return err
	}
	_, err := s.waitForPod(pod.Name, func(pod *v1.Pod) bool { return pod.Status.Phase == phase })
	return err
}

// createPod retries during API server outages. A request that failed may have created the pod.
func (s *soakTest) createPod(pod *v1.Pod) error {
	return s.WaitUntil(podTimeout, func(ctx context.Context) error {
		_, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// waitForPod returns the named pod when condition is true for it.
func (s *soakTest) waitForPod(name string, condition func(*v1.Pod) bool) (*v1.Pod, error) {
	var matchingPod *v1.Pod
	err := s.WaitUntil(podTimeout, func(ctx context.Context) error {
		time.Sleep(podPollDelay)
		pod, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !condition(pod) {
			return fmt.Errorf("pod %s did not reach the expected state within %s: %+v", name, podTimeout, pod.Status)
		}
		matchingPod = pod
		return nil
	})
	return matchingPod, err
}

// deletePod repeats the deletion until the API server returns NotFound.
func (s *soakTest) deletePod(name string, gracePeriodSeconds int64) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: &gracePeriodSeconds}
	return s.WaitUntil(podTimeout, func(ctx context.Context) error {
		err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(ctx, name, options)
		if apierrors.IsNotFound(err) {
			return nil
		}
		time.Sleep(podPollDelay)
		if err != nil {
			return fmt.Errorf("deleting pod %s: %w", name, err)
		}
		return fmt.Errorf("pod %s still exists %s after its deletion", name, podTimeout)
	})
}
