package programs

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

// firstReleaseCommit is the release that wrote version 1 of every stored format.
const firstReleaseCommit = "4b0deb9"

// Release has the paths of a built release of gpu-affinity.
type Release struct {
	BinaryPath     string
	ChartDirectory string
}

// BuildFirstRelease builds the first release from the Git history of the checkout at root.
func BuildFirstRelease(root string) (Release, error) {
	action := "Building gpu-affinity at commit " + firstReleaseCommit
	directory, err := getCachedDirectory("release-"+firstReleaseCommit, action, func(directory string) error {
		if err := os.Mkdir(directory, 0o755); err != nil {
			return err
		}
		archive := filepath.Join(directory, "source.tar")
		if err := repo.RunCommand(root, nil, "git", "archive", "-o", archive, firstReleaseCommit); err != nil {
			return fmt.Errorf("%w: the upgrade test needs the Git history; run `git fetch --unshallow`", err)
		}
		if err := repo.RunCommand(directory, nil, "tar", "-xf", archive); err != nil {
			return err
		}
		return repo.RunCommand(directory, nil, "make", "-s", "--no-print-directory", "build", "BINARY=gpu-affinity")
	})
	return Release{
		BinaryPath:     filepath.Join(directory, "gpu-affinity"),
		ChartDirectory: filepath.Join(directory, "manifests", "chart"),
	}, err
}
