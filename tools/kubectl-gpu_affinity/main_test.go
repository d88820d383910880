package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// depguard checks only direct imports, so this test checks the transitive ones.
func TestDependenciesArePortable(t *testing.T) {
	const modulePrefix = "github.com/gpu-affinity/gpu-affinity/"
	const portablePackages = `^(topology(/(cpualloc|gpualloc|loader|presets|smi))?` +
		`|plugin/(apis|nodepatch|podinfo)` +
		`|tools/(kubectl-gpu_affinity|internal/(cli|inspect|render)))$`
	for _, operatingSystem := range []string{"linux", "darwin", "windows"} {
		t.Run(operatingSystem, func(t *testing.T) {
			command := exec.CommandContext(t.Context(), "go", "list", "-deps", ".")
			command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+operatingSystem)
			output, err := command.CombinedOutput()
			require.NoError(t, err, "%s", output)
			for importPath := range strings.FieldsSeq(string(output)) {
				assert.NotRegexp(t, `^github\.com/(NVIDIA|containerd)/`, importPath)
				if relativePath, isInModule := strings.CutPrefix(importPath, modulePrefix); isInModule {
					assert.Regexp(t, portablePackages, relativePath)
				}
			}
		})
	}
}
