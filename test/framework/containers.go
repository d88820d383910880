package framework

import (
	"context"
	"encoding/json"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// WaitForPID waits until the container "main" of the named pod runs on node, and returns its PID.
func (f *Fixture) WaitForPID(node *cluster.Node, podName string) int {
	f.Helper()
	var pid int
	f.WaitUntil("pod "+podName+" has a running process", func(ctx context.Context) error {
		var err error
		pid, err = node.GetContainerPID(ctx, f.Namespace, podName, "main")
		return err
	})
	return pid
}

// ExecInContainer runs command in a container and returns its standard output. target is "pod" or "pod/container".
func (f *Fixture) ExecInContainer(target string, command ...string) (string, error) {
	podName, containerName, _ := strings.Cut(target, "/")
	return f.TryKubectl("", append([]string{"exec", "-q", podName, "-c", containerName, "--"}, command...)...)
}

// ProbeContainer runs `gpu-affinity probe` in a container, and retries until the container is running.
// The probe is a new process, so it is subject to the current device cgroup rules. target is as for ExecInContainer.
func (f *Fixture) ProbeContainer(target string) apis.ProbeReport {
	f.Helper()
	var report apis.ProbeReport
	f.WaitUntil("the probe succeeds in "+target, func(context.Context) error {
		output, err := f.ExecInContainer(target, "gpu-affinity", "probe", "-o", "json")
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(output), &report)
	})
	return report
}

// ReadLoggedProbe waits until the log of a container is a probe report, and returns the report.
func (f *Fixture) ReadLoggedProbe(podName, containerName string) apis.ProbeReport {
	f.Helper()
	var report apis.ProbeReport
	f.WaitUntil("pod "+podName+" has logged a probe report", func(ctx context.Context) error {
		output, err := f.Pods().GetLogs(podName, &v1.PodLogOptions{Container: containerName}).DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(output, &report)
	})
	return report
}

// WaitForCPUs waits until the CPU affinity of target equals expected, which is in the kernel's list format.
func (f *Fixture) WaitForCPUs(target, expected string) {
	f.Helper()
	f.WaitUntil(target+" has CPU affinity "+expected, func(context.Context) error {
		actual := f.ProbeContainer(target).CPUs
		return CheckCondition(actual == expected, "CPU affinity is %s", actual)
	})
}
