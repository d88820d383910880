// Command node measures the latency of the agent's interfaces and of the CLI, at a typical scale and at ten times it.
//
// Set $ONLY to "hooks" or "cluster" to run only the in-process benchmarks or only the cluster benchmarks.
package main

import (
	"io"
	"log"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const (
	presetName = "dgx-h100"
	// typicalPodCount is the number of pods on a full node. Each pod has one container.
	typicalPodCount = 250
	largePodCount   = 10 * typicalPodCount
)

func main() {
	log.SetFlags(log.Ltime)
	logrus.SetOutput(io.Discard)
	cluster.RequireRoot()
	cluster.EnterSandbox()
	var results report.Report
	if os.Getenv("ONLY") != "cluster" {
		benchmarkHooks(&results)
	}
	if os.Getenv("ONLY") != "hooks" {
		benchmarkCluster(&results)
	}
	results.Print()
}

func panicOnError(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// must returns value, or panics if err is not nil.
func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}
