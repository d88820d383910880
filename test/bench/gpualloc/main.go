// Command gpualloc benchmarks package gpualloc against NVIDIA's go-gpuallocator, in the same process.
package main

import (
	"fmt"
	"os"

	"github.com/gpu-affinity/gpu-affinity/test/bench/report"
)

func main() {
	var results report.Report
	for _, benchmark := range []struct {
		name string
		run  func(*report.Report)
	}{
		{name: "quality", run: measureQuality},
		{name: "churn", run: measureChurn},
		{name: "latency", run: measureLatency},
	} {
		fmt.Fprintln(os.Stderr, "measuring", benchmark.name)
		benchmark.run(&results)
		results.AddRow("")
	}
	results.Print()
}
