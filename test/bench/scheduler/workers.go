package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const (
	// workerArgument is the first command-line argument of a worker process.
	workerArgument = "worker"
	// A trial uses about a third of a CPU.
	workersPerCPU  = 2
	maxWorkerCount = 8
)

// runTrials distributes trials over worker processes. Each worker has its own
// cluster, so that the pods of different trials never share a scheduling queue.
func runTrials(trials []trial) (trialResults, error) {
	queue := make(chan trial, len(trials))
	for _, t := range trials {
		queue <- t
	}
	close(queue)

	var mu sync.Mutex
	results := trialResults{}
	recordResult := func(t trial, result counters) {
		mu.Lock()
		defer mu.Unlock()
		results[t] = result
		log.Printf("%d of %d: %s", len(results), len(trials), t)
	}
	var group errgroup.Group
	for range min(len(trials), runtime.NumCPU()*workersPerCPU, maxWorkerCount) {
		group.Go(func() error { return dispatchTrials(queue, recordResult) })
	}
	err := group.Wait()
	return results, err
}

// dispatchTrials starts one worker process and sends it one trial at a time until queue is empty.
func dispatchTrials(queue <-chan trial, recordResult func(trial, counters)) error {
	worker := exec.Command("/proc/self/exe", workerArgument)
	worker.Stderr = os.Stderr
	stdin, err := worker.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := worker.StdoutPipe()
	if err != nil {
		return err
	}
	if err := worker.Start(); err != nil {
		return fmt.Errorf("start worker: %w", err)
	}
	encoder := json.NewEncoder(stdin)
	decoder := json.NewDecoder(stdout)
	for t := range queue {
		var result counters
		encodeErr := encoder.Encode(t)
		decodeErr := decoder.Decode(&result)
		if encodeErr != nil || decodeErr != nil {
			waitErr := worker.Wait()
			return fmt.Errorf("run trial %q in a worker: %w", t, errors.Join(encodeErr, decodeErr, waitErr))
		}
		recordResult(t, result)
	}
	closeErr := stdin.Close()
	waitErr := worker.Wait()
	return errors.Join(closeErr, waitErr)
}

// runWorker starts a cluster, runs each JSON trial on standard input, and writes its counters to standard output.
func runWorker() error {
	testCluster, err := cluster.Start(cluster.Options{})
	if err != nil {
		return err
	}
	if _, err := cluster.RunCommand(storageClassManifest, "kubectl", "create", "-f", "-"); err != nil {
		return err
	}
	decoder := json.NewDecoder(os.Stdin)
	installedValues := ""
	for decoder.More() {
		var t trial
		if err := decoder.Decode(&t); err != nil {
			return fmt.Errorf("decode trial: %w", err)
		}
		if values := "sharing=" + t.getSharingMode().String(); values != installedValues {
			if err := testCluster.InstallChart(values); err != nil {
				return err
			}
			installedValues = values
		}
		result, trialErr := runTrial(testCluster.Client, t)
		encodeErr := json.NewEncoder(os.Stdout).Encode(result)
		if err := errors.Join(trialErr, encodeErr); err != nil {
			return err
		}
	}
	return nil
}
