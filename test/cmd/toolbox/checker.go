package main

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// checkerDirectory is a hostPath volume with the log and the lock files of all allocation checkers on a node.
	checkerDirectory = "/allocation-checker"
	// sharesPerGPU is the number of lockable bytes in a GPU's lock file.
	sharesPerGPU = 8
	// runningDelay is how long a checker runs before it logs runningEvent. If containerd crashes while it
	// starts a container, the container is killed within this delay, and does not count as having run.
	runningDelay = time.Second
	// minimumRunPeriod ensures that a checker logs runningEvent before exitedEvent.
	minimumRunPeriod = runningDelay + 100*time.Millisecond
)

// The checker log has one "NAME EVENT" line per event. The soak command parses it.
const (
	overcommittedEvent = "overcommitted"
	wrongGPUCountEvent = "wrong-gpu-count"
	runningEvent       = "running"
	terminatedEvent    = "terminated"
	exitedEvent        = "exited"
)

// checkAllocation is the allocation checker. Its args are NAME GPU_COUNT SHARE_COUNT SECONDS EXIT_CODE.
// It expects to open GPU_COUNT GPU device nodes, and locks SHARE_COUNT bytes of the lock file of each,
// which fails if the GPU is overcommitted. It then runs for SECONDS plus minimumRunPeriod, or until SIGTERM.
// It logs either way of exiting, so a missing final event indicates SIGKILL.
func checkAllocation(args []string) {
	name := args[0]
	expectedGPUCount := parseInt(args[1])
	shareCount := parseInt(args[2])
	runPeriod := minimumRunPeriod + parseSeconds(args[3])
	exitCode := parseInt(args[4])

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	logFile, err := os.OpenFile(filepath.Join(checkerDirectory, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o666)
	exitOnError(err)
	logEvent := func(event string) {
		_, err := fmt.Fprintln(logFile, name, event)
		exitOnError(err)
	}

	devicePaths, _ := filepath.Glob("/dev/nvidia[0-9]*") // fails only for a malformed pattern
	actualGPUCount := 0
	for _, devicePath := range devicePaths {
		if _, err := unix.Open(devicePath, unix.O_RDWR, 0); err != nil {
			continue
		}
		actualGPUCount++
		if !tryLockShares(filepath.Join(checkerDirectory, filepath.Base(devicePath)), shareCount) {
			logEvent(overcommittedEvent)
		}
	}
	if actualGPUCount != expectedGPUCount {
		logEvent(wrongGPUCountEvent)
	}

	runningTimer := time.AfterFunc(runningDelay, func() { logEvent(runningEvent) })
	select {
	case <-signals:
		runningTimer.Stop()
		logEvent(terminatedEvent)
	case <-time.After(runPeriod):
		logEvent(exitedEvent)
		os.Exit(exitCode)
	}
}

// tryLockShares locks shareCount of the first sharesPerGPU bytes of the file at path, and reports whether
// that many were unlocked. It leaves the file open, so the locks last until the process exits.
func tryLockShares(path string, shareCount int) bool {
	descriptor, err := unix.Open(path, unix.O_CREAT|unix.O_RDWR, 0o666)
	exitOnError(err)
	lockedCount := 0
	for offset := int64(0); offset < sharesPerGPU && lockedCount < shareCount; offset++ {
		lock := &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
		if err := unix.FcntlFlock(uintptr(descriptor), unix.F_OFD_SETLK, lock); err == nil {
			lockedCount++
		}
	}
	return lockedCount == shareCount
}
