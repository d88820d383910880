// Command numa runs the tests of test/e2e/numa in a QEMU guest with two sockets, and
// exits with their exit code. It does not need root.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	ctx, stopSignalHandler := signal.NotifyContext(context.Background(),
		os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	exitCode, err := run(ctx)
	stopSignalHandler()
	if err != nil {
		log.Print("test-numa: ", err)
		exitCode = max(exitCode, 1)
	}
	os.Exit(exitCode)
}

func run(ctx context.Context) (exitCode int, err error) {
	startTime := time.Now()
	// The PATH of a non-root user does not include mkfs.ext4.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return 1, err
	}
	if err := checkPrerequisites(); err != nil {
		return 1, err
	}
	kernel, err := fetchKernel()
	if err != nil {
		return 1, err
	}
	workDirectory, err := os.MkdirTemp("", "gpua-numa")
	if err != nil {
		return 1, err
	}
	defer func() {
		removeErr := os.RemoveAll(workDirectory)
		err = errors.Join(err, removeErr)
	}()
	diskPath, err := buildDiskImage(workDirectory, kernel)
	if err != nil {
		return 1, err
	}
	accelerator := selectAccelerator(ctx, kernel)
	log.Printf("Booting a two-socket guest with %s. The NUMA nodes are virtual, and the GPUs are simulated.",
		accelerator.description)
	result, err := runGuest(ctx, accelerator, kernel, diskPath)
	if err != nil {
		return 1, err
	}
	log.Printf("%d tests passed in %s.", result.passedTestCount, time.Since(startTime).Round(time.Second))
	return result.getExitCode()
}

// checkPrerequisites checks the host's platform, and returns an error that lists every missing program.
func checkPrerequisites() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return errors.New("the host must be linux/amd64, because the guest runs binaries copied from it")
	}
	var errs []error
	for _, prerequisite := range []struct{ program, packageName string }{
		{qemuProgram, "qemu-system-x86"},
		{"busybox", "busybox-static"},
		{"mkfs.ext4", "e2fsprogs"},
	} {
		if _, err := exec.LookPath(prerequisite.program); err != nil {
			errs = append(errs, fmt.Errorf("%s is not in $PATH; install the package %s",
				prerequisite.program, prerequisite.packageName))
		}
	}
	return errors.Join(errs...)
}
