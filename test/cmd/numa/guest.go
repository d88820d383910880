package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
)

const (
	qemuProgram = "qemu-system-x86_64"
	// kvmProbeTimeout bounds a boot without a disk, which panics within two seconds even under emulation.
	kvmProbeTimeout = 8 * time.Second
	guestTimeout    = 45 * time.Minute
)

// qemuAccelerator is a method of running the guest's CPUs.
type qemuAccelerator struct {
	description string
	// flagValue is the argument of QEMU's -accel flag.
	flagValue string
	// timeoutMultiplier is the value of $CLUSTER_TIMEOUT_MULTIPLIER in the guest.
	timeoutMultiplier int
}

// selectAccelerator returns KVM if kernel boots with it, and otherwise TCG emulation. Opening /dev/kvm
// is not a sufficient check: in some virtual machines that succeeds, and the nested guest then hangs.
func selectAccelerator(ctx context.Context, kernel guestKernel) qemuAccelerator {
	kvm := qemuAccelerator{description: "KVM", flagValue: "kvm", timeoutMultiplier: 2}
	ctx, cancel := context.WithTimeout(ctx, kvmProbeTimeout)
	defer cancel()
	output, err := newQEMUCommand(ctx, kvm, kernel, "", "-serial", "stdio").Output()
	if err == nil && bytes.Contains(output, []byte("Unable to mount root fs")) {
		return kvm
	}
	return qemuAccelerator{
		description:       "TCG emulation, because KVM does not work on this host",
		flagValue:         "tcg,thread=multi",
		timeoutMultiplier: 5,
	}
}

// newQEMUCommand returns the command for a guest without a network and with two NUMA nodes, each a socket
// with two cores of two threads. QEMU exits when the guest's kernel reboots or panics.
func newQEMUCommand(
	ctx context.Context, accelerator qemuAccelerator, kernel guestKernel, kernelArgs string, deviceArgs ...string,
) *exec.Cmd {
	args := []string{
		"-machine", "q35",
		// KVM passes the host's CPU vendor through by default, and with AMD the guest detects no SMT threads.
		"-cpu", "Nehalem,vendor=GenuineIntel",
		"-nodefaults",
		"-nic", "none",
		"-display", "none",
		"-no-reboot",
		"-smp", "8,sockets=2,cores=2,threads=2",
		"-m", "6G",
		"-object", "memory-backend-ram,id=m0,size=3G",
		"-numa", "node,nodeid=0,cpus=0-3,memdev=m0",
		"-object", "memory-backend-ram,id=m1,size=3G",
		"-numa", "node,nodeid=1,cpus=4-7,memdev=m1",
		"-accel", accelerator.flagValue,
		"-kernel", kernel.imagePath,
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off " + kernelArgs,
	}
	cmd := exec.CommandContext(ctx, qemuProgram, append(args, deviceArgs...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// runGuest boots the image at diskPath, copies the test output to stdout, and returns when QEMU exits.
func runGuest(
	ctx context.Context, accelerator qemuAccelerator, kernel guestKernel, diskPath string,
) (guestResult, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, guestTimeout, fmt.Errorf("timed out after %s", guestTimeout))
	defer cancel()
	kernelArgs := fmt.Sprintf("root=/dev/nvme0n1 rootwait rw init=/init CLUSTER_TIMEOUT_MULTIPLIER=%d KUBE=%s",
		accelerator.timeoutMultiplier, programs.GetKubernetesVersion())
	cmd := newQEMUCommand(ctx, accelerator, kernel, kernelArgs,
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+filepath.Base(diskPath),
		"-device", "nvme,serial=root,drive=root",
		"-serial", "file:console",
		"-serial", "stdio",
	)
	cmd.Dir = filepath.Dir(diskPath)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return guestResult{}, err
	}
	if err := cmd.Start(); err != nil {
		return guestResult{}, err
	}
	result, readErr := readGuestResult(stdout, os.Stdout)
	waitErr := cmd.Wait()
	if err := errors.Join(readErr, waitErr, context.Cause(ctx)); err != nil {
		consoleLog := cluster.ReadLogTail(filepath.Join(cmd.Dir, "console"))
		return result, fmt.Errorf("running the guest: %w\n%s", err, consoleLog)
	}
	return result, nil
}
