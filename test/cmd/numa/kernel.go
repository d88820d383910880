package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

// kernelPackage is a Debian metapackage. Its kernel has NVMe and ext4 built in, so it boots without an initramfs.
const kernelPackage = "linux-image-cloud-amd64"

// guestKernel is an extracted kernel package.
type guestKernel struct {
	directory string
	imagePath string
}

// fetchKernel extracts the kernel package into the user's cache directory, unless it is there. It installs nothing.
func fetchKernel() (guestKernel, error) {
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return guestKernel{}, err
	}
	directory := filepath.Join(cacheDirectory, "gpu-affinity", kernelPackage)
	unlock, err := repo.LockPath(directory)
	if err != nil {
		return guestKernel{}, err
	}
	defer unlock()
	if _, err := os.Stat(directory); err != nil {
		if err := downloadKernel(directory); err != nil {
			return guestKernel{}, fmt.Errorf("downloading the guest kernel, Debian package %s (run apt-get update; "+
				"without apt, extract the package that it depends on into %s): %w", kernelPackage, directory, err)
		}
	}
	imagePath, err := findKernelFile(directory, "vmlinuz-")
	if err != nil {
		return guestKernel{}, err
	}
	return guestKernel{directory: directory, imagePath: imagePath}, nil
}

// downloadKernel extracts the versioned package that kernelPackage depends on, and renames the result to directory.
func downloadKernel(directory string) (err error) {
	dependencies, aptErr := exec.Command("apt-cache", "depends", kernelPackage).Output()
	match := regexp.MustCompile(`Depends: (linux-image-\S+)`).FindSubmatch(dependencies)
	if match == nil {
		return errors.Join(errors.New("apt-cache depends lists no linux-image package"), aptErr)
	}
	downloadDirectory, err := os.MkdirTemp(filepath.Dir(directory), "download")
	if err != nil {
		return err
	}
	defer func() {
		removeErr := os.RemoveAll(downloadDirectory)
		err = errors.Join(err, removeErr)
	}()
	const script = `apt-get -qq download "$0" && dpkg-deb -x ./*.deb files`
	if err := repo.RunCommand(downloadDirectory, nil, "sh", "-c", script, string(match[1])); err != nil {
		return err
	}
	return os.Rename(filepath.Join(downloadDirectory, "files"), directory)
}

// findKernelFile returns the first path under directory whose base name starts with prefix.
// The subdirectory and the compression suffix of a file differ between Debian releases.
func findKernelFile(directory, prefix string) (string, error) {
	var matchingPath string
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if strings.HasPrefix(entry.Name(), prefix) {
			matchingPath = path
			return fs.SkipAll
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	if matchingPath == "" {
		return "", fmt.Errorf("no file in %s matches %s*; remove the directory to download the kernel again",
			directory, prefix)
	}
	return matchingPath, nil
}
