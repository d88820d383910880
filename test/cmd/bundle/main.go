// Command bundle writes a relocatable archive that runs the demo and the test
// cluster on a host without Go or network access.
//
//	bundle ARCHIVE.tar.xz
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

// bundleName is the top-level directory of the archive.
const bundleName = "gpu-affinity-bundle"

// launcherFormat takes ArtifactsVariable, the bundled Kubernetes version and a subcommand of cmd/cluster.
const launcherFormat = `#!/bin/sh
directory=$(dirname "$(readlink -f "$0")")
export %s="$directory" KUBE=%s MACHINE="${MACHINE:-host}"
exec "$directory/bin/test-cluster" %s
`

// xzOptions are a fast preset with a dictionary that spans the copies of the product binary in the images.
const xzOptions = "XZ_OPT=--threads=0 --lzma2=preset=2,dict=128MiB"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: bundle ARCHIVE.tar.xz")
	}
	if err := writeBundle(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeBundle(archivePath string) error {
	parent, err := os.MkdirTemp("", "bundle")
	if err != nil {
		return err
	}
	defer os.RemoveAll(parent)
	directory := filepath.Join(parent, bundleName)
	if err := cluster.BuildArtifacts(directory, programs.Selection{Relocatable: true, CDIHook: true}); err != nil {
		return err
	}
	if err := addLaunchers(directory); err != nil {
		return err
	}
	log.Printf("Compressing %s...", archivePath)
	return repo.RunCommand("", []string{xzOptions}, "tar", "--sort=name", "-C", parent, "-cJf", archivePath, bundleName)
}

func addLaunchers(directory string) error {
	root, err := repo.FindRoot()
	if err != nil {
		return err
	}
	binaryPath := filepath.Join(directory, "bin", "test-cluster")
	command := []string{"go", "build", "-ldflags=-s -w", "-o", binaryPath, "./cmd/cluster"}
	if err := repo.RunCommand(filepath.Join(root, "test"), nil, command...); err != nil {
		return err
	}
	for name, subcommand := range map[string]string{"demo": "demo", "cluster": "shell"} {
		script := fmt.Sprintf(launcherFormat, cluster.ArtifactsVariable, programs.GetKubernetesVersion(), subcommand)
		if err := os.WriteFile(filepath.Join(directory, name), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}
