// Command helm runs the pinned version of Helm, so that the chart can be rendered without installing Helm.
package main

import (
	"log"
	"os"
	"syscall"

	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

func main() {
	root, err := repo.FindRoot()
	if err != nil {
		log.Fatal(err)
	}
	helmPath, err := programs.GetHelmPath(root)
	if err != nil {
		log.Fatal(err)
	}
	if err := syscall.Exec(helmPath, os.Args, os.Environ()); err != nil {
		log.Fatalf("executing %s: %v", helmPath, err)
	}
}
