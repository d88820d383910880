package main

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/image"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

//go:embed init.sh
var initScript string

// rootFilesystem is a host directory whose content becomes the guest's root filesystem.
type rootFilesystem struct{ directory string }

// resolvePath converts a path in the guest to a path on the host.
func (r rootFilesystem) resolvePath(elements ...string) string {
	return filepath.Join(r.directory, filepath.Join(elements...))
}

// buildDiskImage creates an ext4 image with the tests and the cluster artifacts in workDirectory, and returns its path.
func buildDiskImage(workDirectory string, kernel guestKernel) (string, error) {
	root := rootFilesystem{directory: filepath.Join(workDirectory, "root")}
	if err := root.addFiles(kernel); err != nil {
		return "", err
	}
	diskPath := filepath.Join(workDirectory, "disk")
	// The image is a sparse file. It needs no journal because it is deleted after one boot.
	cmd := exec.Command("mkfs.ext4", "-q", "-O", "^has_journal", "-d", root.directory, diskPath, "4G")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	return diskPath, os.RemoveAll(root.directory)
}

func (r rootFilesystem) addFiles(kernel guestKernel) error {
	for _, directory := range []string{
		"bin", "dev", "etc", "lib", "modules", "proc", "root", "run", "artifacts", "sys", "tmp", "var/lib", "var/log",
	} {
		if err := os.MkdirAll(r.resolvePath(directory), 0o755); err != nil {
			return err
		}
	}
	if err := os.WriteFile(r.resolvePath("init"), []byte(initScript), 0o755); err != nil {
		return err
	}
	if err := r.addKernelModules(kernel); err != nil {
		return err
	}
	if err := r.addBusyBox(); err != nil {
		return err
	}
	if err := r.addTestBinary(); err != nil {
		return err
	}
	return r.addArtifacts()
}

// addKernelModules prefixes each file name with an index, so that init.sh loads the modules in dependency order.
func (r rootFilesystem) addKernelModules(kernel guestKernel) error {
	for i, name := range []string{"overlay", "llc", "stp", "bridge", "veth"} {
		modulePath, err := findKernelFile(kernel.directory, name+".ko")
		if err != nil {
			return err
		}
		fileName := fmt.Sprintf("%d-%s", i, filepath.Base(modulePath))
		if err := repo.CopyFile(modulePath, r.resolvePath("modules", fileName)); err != nil {
			return err
		}
	}
	return nil
}

func (r rootFilesystem) addBusyBox() error {
	hostPath, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	if err := repo.CopyFile(hostPath, r.resolvePath("bin", "busybox")); err != nil {
		return err
	}
	return r.addSharedLibraries(hostPath)
}

func (r rootFilesystem) addTestBinary() error {
	repositoryRoot, err := repo.FindRoot()
	if err != nil {
		return err
	}
	binaryPath := r.resolvePath("bin", "numa.test")
	command := []string{"go", "test", "-c", "-vet=off", "-tags=numa", "-o", binaryPath, "./e2e/numa"}
	if err := repo.RunCommand(filepath.Join(repositoryRoot, "test"), nil, command...); err != nil {
		return err
	}
	return r.addSharedLibraries(binaryPath)
}

// addArtifacts adds the cluster's programs, images and manifests, and the programs' shared libraries.
func (r rootFilesystem) addArtifacts() error {
	if err := cluster.BuildArtifacts(r.resolvePath("artifacts"), programs.Selection{Relocatable: true}); err != nil {
		return err
	}
	entries, err := os.ReadDir(r.resolvePath("artifacts", "bin"))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := r.addSharedLibraries(r.resolvePath("artifacts", "bin", entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// addSharedLibraries copies the libraries of a binary to /lib, which is in the dynamic loader's default search path.
func (r rootFilesystem) addSharedLibraries(binaryPath string) error {
	libraryPaths, err := image.ListSharedLibraries(binaryPath)
	if err != nil {
		return err
	}
	for _, libraryPath := range libraryPaths {
		destination := r.resolvePath("lib", filepath.Base(libraryPath))
		// The dynamic loader keeps its path, because an ELF binary contains that absolute path.
		if strings.HasPrefix(filepath.Base(libraryPath), "ld-") {
			destination = r.resolvePath(libraryPath)
		}
		if _, err := os.Stat(destination); err == nil {
			continue
		}
		if err := repo.CopyFile(libraryPath, destination); err != nil {
			return err
		}
	}
	return nil
}
