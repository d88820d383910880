// Command cluster starts a throwaway one-node cluster with the chart installed.
//
//	cluster demo   runs example pods and shows their allocations
//	cluster shell  runs $CMD, or an interactive shell
//
// $MACHINE is the machine to simulate, or "host" for this machine's real GPUs. $SET has Helm values.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"time"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
)

// unavailableTimeout is how long a starting agent may report an unavailable reason, which can be transient.
const unavailableTimeout = 15 * time.Second

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 || (os.Args[1] != "demo" && os.Args[1] != "shell") {
		log.Fatal("usage: cluster demo|shell")
	}
	machine, err := selectMachine(cmp.Or(os.Getenv("MACHINE"), "dgx1-v100"))
	if err != nil {
		log.Fatal(err)
	}
	cluster.RequireRoot()
	cluster.EnterSandboxWith(programs.Selection{CDIHook: machine.isHost()})
	log.Printf("Starting Kubernetes and containerd with %s.", machine)
	c, err := startCluster(machine)
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "shell" {
		os.Exit(runShell(c))
	}
	if err := runDemo(c, machine); err != nil {
		log.Fatal(err)
	}
}

func startCluster(machine machine) (*cluster.Cluster, error) {
	c, err := cluster.Start(cluster.Options{
		Nodes: []cluster.NodeOptions{{Name: "node-1", Machine: machine.simulatedSource, SmokeTest: true}},
	})
	if err != nil {
		return nil, err
	}
	if err := cluster.RunHelmUpgrade(append(machine.listChartValues(), os.Getenv("SET"))...); err != nil {
		return nil, err
	}
	if err := waitForAgent(c); err != nil {
		return nil, err
	}
	return c, c.WaitForChart()
}

// waitForAgent waits until the agent publishes a node state without an unavailable reason.
// If it does not, the error has the reason and the logs.
func waitForAgent(c *cluster.Cluster) error {
	node := c.Nodes[0]
	err := c.WaitUntil(time.Minute, func(ctx context.Context) error {
		state, err := c.GetNodeState(ctx, node)
		if err == nil && state.Version == 0 {
			return fmt.Errorf("no node state is published\nkubelet log:\n%s", cluster.ReadLogTail(node.Kubelet.LogPath))
		}
		return err
	})
	if err == nil {
		err = c.WaitUntil(unavailableTimeout, func(ctx context.Context) error {
			state, err := c.GetNodeState(ctx, node)
			if err == nil && state.UnavailableReason != "" {
				return errors.New(state.UnavailableReason)
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("the agent is not ready: %w\nagent log:\n%s", err, node.ReadAgentLog())
	}
	return nil
}

// runShell runs $CMD or an interactive shell, and returns its exit status.
func runShell(c *cluster.Cluster) int {
	image, err := cluster.GetProductImage()
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command(cmp.Or(os.Getenv("SHELL"), "/bin/sh"))
	if script := os.Getenv("CMD"); script != "" {
		cmd = exec.Command("bash", "-c", script)
	} else {
		log.Print("The cluster is ready. Try `gpu-affinity status`. Exiting this shell deletes the cluster.")
	}
	cmd.Env = append(os.Environ(), "IMAGE="+image, "NODE_ROOT="+c.Nodes[0].ResolvePath("/"))
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		log.Fatal(err)
	}
	return cmd.ProcessState.ExitCode()
}
