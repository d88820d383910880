// Command attest runs the DRA topology checks on the cluster in $KUBECONFIG, and exits
// with status 1 unless they pass. $IMAGE overrides the image of the probe pods.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpu-affinity/gpu-affinity/test/attest"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("attest: ", err)
	}
}

func run() error {
	client, err := newClient()
	if err != nil {
		return err
	}
	// The signal handler stays installed during cleanup, because make forwards
	// a second SIGTERM after the one that the process group has received.
	ctx, stopSignalHandler := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stopSignalHandler()
	cancelInterruptMessage := context.AfterFunc(ctx, func() { log.Print("Interrupted. Cleaning up...") })
	defer cancelInterruptMessage()
	report, err := attest.Run(ctx, client, attest.Options{Image: os.Getenv("IMAGE")})
	if len(report.Results) > 0 {
		printErr := report.Print(os.Stdout)
		err = errors.Join(err, printErr)
	}
	if err != nil {
		return err
	}
	if !report.HasPassed() {
		return errors.New("the cluster did not pass the checks")
	}
	return nil
}

func newClient() (*kubernetes.Clientset, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// Without ExplicitPath, client-go falls back to the in-cluster configuration if the file does not exist.
	if len(rules.Precedence) == 1 {
		rules.ExplicitPath = rules.Precedence[0]
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf(
			"loading the kubeconfig (set KUBECONFIG to its path, absolute or relative to the repository root): %w", err)
	}
	config.QPS = 20
	config.Burst = 40
	config.Timeout = 30 * time.Second
	log.Printf("Testing the cluster at %s...", config.Host)
	return kubernetes.NewForConfig(config)
}
