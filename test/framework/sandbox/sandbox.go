// Package sandbox re-executes a program in new namespaces and cgroups, without external network access.
// When the program exits, the kernel kills every process that it started.
//
// The program runs in three stages, each a separate process: on the host, to set up and clean up;
// as PID 1 of the new PID namespace; and as a child of PID 1, where Enter returns.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
)

const (
	stageVariable     = "SANDBOX_STAGE"
	directoryVariable = "SANDBOX_DIR"
)

// stage is a value of $SANDBOX_STAGE.
type stage string

const (
	hostStage    stage = ""
	initStage    stage = "init"
	programStage stage = "inside"
)

// GetDirectory returns the sandbox's temporary directory, which Enter passes to its prepare function.
func GetDirectory() string { return os.Getenv(directoryVariable) }

// GetTmpfsDirectory returns the mount point of the sandbox's tmpfs.
func GetTmpfsDirectory() string { return filepath.Join(GetDirectory(), "m") }

// Enter returns only inside the sandbox. It first calls prepare in the host's namespaces, with a temporary
// directory that is removed when the program exits. It needs root.
func Enter(prepare func(directory string) error) {
	currentStage := stage(os.Getenv(stageVariable))
	if currentStage != hostStage && currentStage != initStage {
		_ = os.Unsetenv(stageVariable) // so that a child process can create its own sandbox
		return
	}
	// unshare(2) applies to the calling thread, and Pdeathsig is sent when the parent thread exits.
	runtime.LockOSThread()
	var exitCode int
	var err error
	if currentStage == hostStage {
		exitCode, err = runHostStage(prepare)
	} else {
		exitCode, err = runInitStage()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "test cluster:", err)
		exitCode = max(exitCode, 1)
	}
	os.Exit(exitCode)
}

// newStageCommand returns a command that re-executes this program in nextStage.
func newStageCommand(nextStage stage) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), stageVariable+"="+string(nextStage))
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd
}

// runHostStage creates the directory and the cgroups, runs the init stage, and removes them even after an error.
func runHostStage(prepare func(directory string) error) (exitCode int, err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	directory, err := os.MkdirTemp("", "gpua")
	if err != nil {
		return 1, err
	}
	defer func() {
		removeErr := os.RemoveAll(directory)
		err = errors.Join(err, removeErr)
	}()
	if err := os.Setenv(directoryVariable, directory); err != nil {
		return 1, err
	}
	if err := os.Mkdir(GetTmpfsDirectory(), 0o755); err != nil {
		return 1, err
	}
	if err := prepare(directory); err != nil {
		return 1, err
	}
	var cgroups sandboxCgroups
	defer func() {
		removeErr := cgroups.remove()
		err = errors.Join(err, removeErr)
	}()
	if err := cgroups.create(); err != nil {
		return 1, fmt.Errorf("creating cgroups: %w", err)
	}
	return runInitProcess(signals)
}

// runInitProcess runs the init stage in new namespaces and returns its exit code. It kills it on the first signal.
func runInitProcess(signals <-chan os.Signal) (int, error) {
	cmd := newStageCommand(initStage)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig: syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return 1, fmt.Errorf("creating namespaces: %w", err)
	}
	go func() {
		<-signals
		_ = cmd.Process.Kill() // fails only if the process has exited
	}()
	_ = cmd.Wait() // the exit code reports a failure
	return getExitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}

// getExitCode follows the shell's convention of 128 plus the signal number for a killed process.
func getExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// runInitStage runs as PID 1 and returns the exit code of the program stage. Until then it
// reaps orphaned processes, such as containerd's shims, which daemonize.
func runInitStage() (int, error) {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the host stage handles SIGINT
	if err := setUpMounts(); err != nil {
		return 1, err
	}
	if err := enterCgroups(); err != nil {
		return 1, fmt.Errorf("entering cgroups: %w", err)
	}
	cmd := newStageCommand(programStage)
	if err := cmd.Start(); err != nil {
		return 1, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			return getExitCode(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 1, fmt.Errorf("waiting for child processes: %w", err)
		}
	}
}
