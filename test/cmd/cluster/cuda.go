package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

var gpuUUIDPattern = regexp.MustCompile(`GPU-[0-9a-f-]{36}`)

// runCUDADemo runs cudacheck in a pod with a GPU limit, where it must pass on
// exactly the allocated GPUs, and in a pod without one, where it must fail.
func runCUDADemo(c *cluster.Cluster) error {
	ctx := context.Background()
	state, err := c.GetNodeState(ctx, c.Nodes[0])
	if err != nil {
		return err
	}
	gpuCount := min(2, state.Free.GPUs)
	pods := []*v1.Pod{
		workload.NewPod("with-gpu-limit", workload.WithTopologyMode("link"), workload.WithGPUs(gpuCount)),
		workload.NewPod("without-gpu-limit"),
	}
	for _, pod := range pods {
		if err := startPod(c, pod); err != nil {
			return err
		}
	}
	err = runSteps(c,
		step{"kubectl -n kube-system exec daemonset/gpu-affinity -- gpu-affinity doctor", "driver"},
		step{"gpu-affinity status", "default/with-gpu-limit"},
		step{"gpu-affinity explain with-gpu-limit", "container main: GPUs"},
		step{"kubectl exec with-gpu-limit -- gpu-affinity probe", "GPU-"},
	)
	if err != nil {
		return err
	}
	if err := checkCUDAWorks(ctx, c, "with-gpu-limit"); err != nil {
		return err
	}
	return checkCUDAFails(c, "without-gpu-limit")
}

func startPod(c *cluster.Cluster, pod *v1.Pod) error {
	pods := c.Client.CoreV1().Pods("default")
	if _, err := pods.Create(context.Background(), pod, metav1.CreateOptions{}); err != nil {
		return err
	}
	return c.WaitUntil(stepTimeout, func(ctx context.Context) error {
		current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		statuses := current.Status.ContainerStatuses
		if len(statuses) == 0 || statuses[0].State.Running == nil {
			return fmt.Errorf("pod %s is not running: %s\nagent log:\n%s",
				pod.Name, &current.Status, c.Nodes[0].ReadAgentLog())
		}
		return nil
	})
}

func runCUDACheck(podName string) (string, error) {
	fmt.Printf("\n$ kubectl exec %s -- cudacheck\n", podName)
	return cluster.RunCommand("", "kubectl", "exec", podName, "--", "cudacheck")
}

func checkCUDAWorks(ctx context.Context, c *cluster.Cluster, podName string) error {
	output, err := runCUDACheck(podName)
	if err != nil {
		return err
	}
	fmt.Print(output)
	state, err := c.GetNodeState(ctx, c.Nodes[0])
	if err != nil {
		return err
	}
	var expected []string
	for _, assignment := range state.Assignments {
		for _, gpuIndex := range assignment.GPUs {
			expected = append(expected, state.GPUs[gpuIndex].UUID)
		}
	}
	actual := gpuUUIDPattern.FindAllString(output, -1)
	slices.Sort(expected)
	slices.Sort(actual)
	if !slices.Equal(expected, actual) {
		return fmt.Errorf("CUDA in pod %s sees the GPUs %v, expected the allocated GPUs %v", podName, actual, expected)
	}
	return nil
}

func checkCUDAFails(c *cluster.Cluster, podName string) error {
	output, err := runCUDACheck(podName)
	if err == nil {
		return fmt.Errorf("pod %s has no GPU limit, but CUDA works in it:\n%s", podName, output)
	}
	// Only a message with this prefix comes from cudacheck. Any other error means that it did not run.
	_, message, found := strings.Cut(err.Error(), ": exit status 1: cudacheck: ")
	if !found {
		return err
	}
	fmt.Println("Failed as expected:", message)
	return runSteps(c, step{"kubectl exec " + podName + " -- gpu-affinity probe", "GPUs   none"})
}
