package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// daemonStartTimeout is long enough for a cluster under CPU emulation.
	daemonStartTimeout = 10 * time.Minute
	logTailBytes       = 6000
)

// Daemon is a long-running process of the cluster.
type Daemon struct {
	Args []string
	// LogPath is the file that receives stdout and stderr.
	LogPath string
	// PollInterval, if set, is the interval between the readiness checks of Start.
	PollInterval time.Duration

	// startCommand, if set, starts the process in a node's mount namespace.
	startCommand func(*exec.Cmd) error
	// checkReady, if set, returns an error until the daemon is ready.
	checkReady func(context.Context) error
	cmd        *exec.Cmd
	exited     chan struct{}
}

// Start starts the process and waits until it is ready.
func (d *Daemon) Start() error {
	logFile, err := os.OpenFile(d.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer logFile.Close()
	cmd := exec.Command(d.Args[0], d.Args[1:]...)
	cmd.Stdout = logFile
	cmd.Stderr = logFile
	cmd.Dir = "/"
	// In its own process group, the daemon does not receive a Ctrl-C from the cluster's shell.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if d.startCommand == nil {
		d.startCommand = (*exec.Cmd).Start
	}
	if err := d.startCommand(cmd); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.cmd = cmd
	d.exited = exited
	go func() {
		_ = cmd.Wait() // the log has the cause of the exit
		close(exited)
	}()
	return d.waitUntilReady()
}

func (d *Daemon) waitUntilReady() error {
	var readinessErr error
	isReady := func(ctx context.Context) (bool, error) {
		select {
		case <-d.exited:
			return false, fmt.Errorf("the process exited with %s", d.cmd.ProcessState)
		default:
		}
		if d.checkReady != nil {
			readinessErr = d.checkReady(ctx)
		}
		return readinessErr == nil, nil
	}
	interval := cmp.Or(d.PollInterval, pollInterval)
	err := wait.PollUntilContextTimeout(context.Background(), interval, daemonStartTimeout, true, isReady)
	if err != nil {
		return fmt.Errorf("starting %s: %w (%w)\n%s", d.Args[0], err, readinessErr, ReadLogTail(d.LogPath))
	}
	return nil
}

// Stop sends SIGKILL, which simulates a crash, and waits for the exit.
func (d *Daemon) Stop() {
	_ = d.cmd.Process.Kill() // fails only if the process has exited
	<-d.exited
}

// Restart calls Stop and Start.
func (d *Daemon) Restart() error {
	d.Stop()
	return d.Start()
}

// ReadLogTail returns the last logTailBytes of a file, or "" if it cannot be read.
func ReadLogTail(path string) string {
	content, _ := os.ReadFile(path)
	return string(content[max(0, len(content)-logTailBytes):])
}

// RunCommand runs command with stdin as its input and returns its stdout. An error includes its stderr.
func RunCommand(stdin string, command ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}
