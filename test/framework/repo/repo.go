// Package repo locates the checkout and runs build commands.
package repo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
)

var appVersionPattern = regexp.MustCompile(`(?m)^appVersion: (\S+)$`)

// FindRoot returns the root of the checkout that contains the working directory.
func FindRoot() (string, error) {
	directory, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for directory != "/" {
		if _, err := os.Stat(filepath.Join(directory, "manifests", "chart")); err == nil {
			return directory, nil
		}
		directory = filepath.Dir(directory)
	}
	return "", errors.New("the working directory is not inside a checkout of gpu-affinity")
}

// ReadVersion returns the appVersion of the chart under root, which is also the image tag.
func ReadVersion(root string) (string, error) {
	path := filepath.Join(root, "manifests", "chart", "Chart.yaml")
	chart, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	match := appVersionPattern.FindSubmatch(chart)
	if match == nil {
		return "", fmt.Errorf("%s has no appVersion", path)
	}
	return string(match[1]), nil
}

// RunCommand runs command in directory with extraEnv added to the environment, and sends its output to stderr.
func RunCommand(directory string, extraEnv []string, command ...string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = directory
	cmd.Env = append(os.Environ(), extraEnv...)
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	return nil
}

// LockPath blocks until it has an exclusive inter-process lock on path + ".lock".
func LockPath(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path + ".lock")
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return unlock, nil
}

// CopyFile makes destination a hard link to the file that source resolves to, or a copy across
// file systems. It creates the parent directories. The test programs total nearly a gigabyte.
func CopyFile(source, destination string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(destination), 0o755); err != nil {
		return err
	}
	if os.Link(source, destination) == nil {
		return nil
	}
	return RunCommand("", nil, "cp", source, destination)
}
