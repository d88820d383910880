package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// stepTimeout bounds the wait for one command's expected output, or for one pod.
const stepTimeout = time.Minute

// step is a command line that is repeated until its output contains expectedText.
type step struct{ commandLine, expectedText string }

func runDemo(c *cluster.Cluster, machine machine) error {
	if err := os.Chdir(cluster.GetArtifactPath()); err != nil {
		return err
	}
	run := runSimulatedDemo
	if machine.isHost() {
		run = runCUDADemo
	}
	if err := run(c); err != nil {
		return err
	}
	fmt.Println("\nThe demo passed. Deleting the cluster.")
	return nil
}

func runSimulatedDemo(c *cluster.Cluster) error {
	machinePath := c.Nodes[0].ResolvePath("/run/gpu-affinity/machine.json")
	tree, err := cluster.RunCommand("", "gpu-affinity", "show", "--machine", machinePath)
	if err != nil {
		return err
	}
	fmt.Print("\n", tree)
	var steps []step
	for _, pod := range []string{"link", "numa"} {
		steps = append(steps,
			step{"kubectl apply -f manifests/examples/" + pod + ".yaml", ""},
			step{"kubectl logs " + pod, "CPUs"},
			step{"gpu-affinity explain " + pod, "container main: GPUs"},
		)
	}
	return runSteps(c, append(steps, step{"gpu-affinity status", "default/numa"})...)
}

// runSteps prints each command line with its output.
func runSteps(c *cluster.Cluster, steps ...step) error {
	for _, s := range steps {
		var output string
		err := c.WaitUntil(stepTimeout, func(context.Context) (err error) {
			output, err = cluster.RunCommand("", strings.Fields(s.commandLine)...)
			if err == nil && !strings.Contains(output, s.expectedText) {
				return fmt.Errorf("the output of `%s` does not contain %q:\n%s", s.commandLine, s.expectedText, output)
			}
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("\n$ %s\n%s", s.commandLine, output)
	}
	return nil
}
