package programs

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

// program is a set of binaries. It is installed from conda-forge if it has condaPackages
// and micromamba is on the PATH, and is otherwise built from the module in pins/<name>.
type program struct {
	name     string
	binaries []string

	condaPackages []string
	// condaDirectory is where the conda packages put the binaries, if not in "bin".
	condaDirectory string

	buildFlags  []string
	requiresCgo bool
	// postBuild, if set, runs on the directory of the built binaries.
	postBuild func(directory string) error
}

// install returns the directory that contains the binaries. root is the checkout.
func (p program) install(root string) (string, error) {
	if _, err := exec.LookPath("micromamba"); err == nil && p.condaPackages != nil {
		return p.installFromConda()
	}
	return p.buildFromSource(filepath.Join(root, "test", "framework", "programs", "pins", p.name))
}

// computeCacheKey returns a key that changes with the pinned versions and the build flags.
func (p program) computeCacheKey(pinnedVersions string) string {
	return fmt.Sprintf("%s-%.4x", p.name, sha256.Sum256(fmt.Append(nil, pinnedVersions, p.buildFlags)))
}

func (p program) installFromConda() (string, error) {
	key := p.computeCacheKey(strings.Join(p.condaPackages, " "))
	prefix, err := getCachedDirectory(key, "Installing "+p.name+" from conda-forge", func(prefix string) error {
		command := []string{"micromamba", "create", "-y", "-q", "-p", prefix}
		command = append(command, "--override-channels", "-c", "conda-forge")
		return repo.RunCommand("", nil, append(command, p.condaPackages...)...)
	})
	if p.condaDirectory != "" {
		return filepath.Join(prefix, p.condaDirectory), err
	}
	return filepath.Join(prefix, "bin"), err
}

func (p program) buildFromSource(moduleDirectory string) (string, error) {
	goMod, err := os.ReadFile(filepath.Join(moduleDirectory, "go.mod"))
	if err != nil {
		return "", err
	}
	env := []string{"CGO_ENABLED=0"}
	if p.requiresCgo {
		env = []string{"CGO_ENABLED=1"}
	}
	key := p.computeCacheKey(string(goMod))
	return getCachedDirectory(key, "Building "+p.name+" from source", func(directory string) error {
		command := slices.Concat([]string{"go", "build", "-buildvcs=false", "-o", directory + "/"}, p.buildFlags)
		if err := repo.RunCommand(moduleDirectory, env, append(command, "tool")...); err != nil {
			return err
		}
		if p.postBuild == nil {
			return nil
		}
		return p.postBuild(directory)
	})
}
