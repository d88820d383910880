// Command kubectl-gpu_affinity is the kubectl plugin for workstations. It has only the commands that need no access
// to a node, and builds without cgo for Linux, macOS and Windows.
package main

import (
	"os"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/cli"
)

// version is set with the linker flag -X main.version.
var version string

func main() {
	os.Exit(cli.Run(cli.NewRootCommand(cli.Options{Version: version, IsKubectlPlugin: true})))
}
