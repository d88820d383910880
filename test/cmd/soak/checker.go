package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const (
	// checkerHostDirectory has the log and the lock files of a node's allocation checkers.
	checkerHostDirectory = "/var/lib/allocation-checker"
	checkerMountPath     = "/allocation-checker"
	checkerVolumeName    = "allocation-checker"
	// A share is an eighth of a GPU, the unit in which the allocation checker locks GPUs.
	sharesPerGPU   = 8
	shareMemoryMiB = 4096
	// unlimitedSeconds makes a checker run until its pod is deleted.
	unlimitedSeconds = 1e6
	// expectedKillSuffix ends the name of a checker whose pod the soak test may delete while it runs.
	expectedKillSuffix = "/kill-expected"
)

// checkerOptions are the arguments of the toolbox's check-allocation command.
type checkerOptions struct {
	// gpuCount is the number of GPUs that the container must be able to open.
	gpuCount int
	// shareCount is the number of shares that the container locks on each GPU.
	shareCount int
	runSeconds float64
	exitCode   int
}

// withChecker makes the most recently added container run the allocation checker, under the name POD/CONTAINER.
func withChecker(options checkerOptions) Option {
	return func(pod *v1.Pod, lastContainer **v1.Container) {
		container := *lastContainer
		name := pod.Name + "/" + container.Name
		runsUntilDeleted := options.runSeconds == unlimitedSeconds && !strings.HasPrefix(name, persistentPodPrefix)
		if runsUntilDeleted || options.exitCode != 0 {
			name += expectedKillSuffix
		}
		container.Command = []string{
			"check-allocation",
			name,
			strconv.Itoa(options.gpuCount),
			strconv.Itoa(options.shareCount),
			fmt.Sprint(options.runSeconds),
			strconv.Itoa(options.exitCode),
		}
		container.VolumeMounts = []v1.VolumeMount{{Name: checkerVolumeName, MountPath: checkerMountPath}}
		pod.Spec.RestartPolicy = v1.RestartPolicyOnFailure
		pod.Spec.Volumes = []v1.Volume{{
			Name:     checkerVolumeName,
			HostPath: &v1.HostPathVolumeSource{Path: checkerHostDirectory, Type: new(v1.HostPathDirectoryOrCreate)},
		}}
	}
}

// withWholeGPUChecker is withChecker for a container that has gpuCount whole GPUs and exits with status 0.
func withWholeGPUChecker(gpuCount int, runSeconds float64) Option {
	return withChecker(checkerOptions{gpuCount: gpuCount, shareCount: sharesPerGPU, runSeconds: runSeconds})
}

// checkerEvent is the second field of a "NAME EVENT" line of the checker log. The toolbox command writes them.
type checkerEvent string

const (
	overcommittedEvent checkerEvent = "overcommitted"
	wrongGPUCountEvent checkerEvent = "wrong-gpu-count"
	// runningEvent is logged one second after a checker starts.
	runningEvent checkerEvent = "running"
	// terminatedEvent is logged on SIGTERM.
	terminatedEvent checkerEvent = "terminated"
	// exitedEvent is logged when runSeconds have elapsed.
	exitedEvent checkerEvent = "exited"
)

// checkerLog counts log lines by event and checker name.
type checkerLog map[checkerEvent]map[string]int

// readCheckerLog merges the checker logs of all nodes.
func (s *soakTest) readCheckerLog() (checkerLog, error) {
	events := checkerLog{
		overcommittedEvent: {},
		wrongGPUCountEvent: {},
		runningEvent:       {},
		terminatedEvent:    {},
		exitedEvent:        {},
	}
	for _, node := range s.Nodes {
		content, err := os.ReadFile(node.ResolvePath(checkerHostDirectory + "/log"))
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(content)) {
			name, event, _ := strings.Cut(strings.TrimSpace(line), " ")
			counts, isKnown := events[checkerEvent(event)]
			if !isKnown {
				return nil, fmt.Errorf("the checker log of node %s has an unknown event: %q", node.Name, line)
			}
			counts[name]++
		}
	}
	return events, nil
}

// countUnexpectedKills returns, by checker name, how many runs were ended neither by the checker
// nor by the soak test. It assumes that the persistent pods have not been deleted.
func (l checkerLog) countUnexpectedKills() map[string]int {
	killCounts := map[string]int{}
	for name, runCount := range l[runningEvent] {
		if strings.HasSuffix(name, expectedKillSuffix) {
			continue
		}
		killCount := runCount - l[exitedEvent][name]
		if strings.HasPrefix(name, persistentPodPrefix) {
			// One run is expected to be in progress, and any SIGTERM is unexpected.
			killCount += l[terminatedEvent][name] - 1
		}
		if killCount > 0 {
			killCounts[name] = killCount
		}
	}
	return killCounts
}
