package nvidia

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"
)

// nvcdi discovers DRM device nodes only in the real /sys, so this test constructs the hook that it would generate.
func TestConvertToHostPathsWithDRMSymlinkHook(t *testing.T) {
	const linkPath = "/dev/dri/by-path/pci-0000:18:00.0-card"
	for _, testCase := range []struct{ name, devRoot string }{
		{name: "host device nodes", devRoot: "/host"},
		{name: "driver container device nodes", devRoot: "/host/run/nvidia/driver"},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			linkArgument := "../card1::" + testCase.devRoot + linkPath
			hook := &specs.Hook{
				HookName: "createContainer",
				Path:     "/usr/bin/nvidia-cdi-hook",
				Args:     []string{"nvidia-cdi-hook", "create-symlinks", "--link", linkArgument},
			}
			device := specs.Device{ContainerEdits: specs.ContainerEdits{Hooks: []*specs.Hook{hook}}}
			spec := &specs.Spec{Devices: []specs.Device{device}}
			require.NoError(t, convertToHostPaths(spec, "/host", testCase.devRoot))
			assert.Equal(t, "../card1::"+linkPath, spec.Devices[0].ContainerEdits.Hooks[0].Args[3])
		})
	}
}

func TestResolveHostPath(t *testing.T) {
	hostRoot := t.TempDir()
	require.NoError(t, os.Symlink("/run", filepath.Join(hostRoot, "link")))
	t.Chdir(hostRoot)
	for _, testCase := range []struct{ name, hostRoot, hostPath, expected string }{
		{"absolute link", hostRoot, "/link/driver", hostRoot + "/run/driver"},
		{"path above the root", hostRoot, "/../driver", hostRoot + "/driver"},
		{"empty path", hostRoot, "", hostRoot},
		{"empty root", "", hostRoot + "/driver", hostRoot + "/driver"},
		{"unclean root", hostRoot + "/other/..//", "/link", hostRoot + "/run"},
		{"relative root", "../" + filepath.Base(hostRoot), "/link", hostRoot + "/run"},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			actual, err := DriverPaths{HostRoot: testCase.hostRoot}.resolveHostPath(testCase.hostPath)
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, actual)
		})
	}
}

func TestDriverPathsWithSymlinkLoop(t *testing.T) {
	paths := DriverPaths{HostRoot: t.TempDir(), DriverRoot: "/loop"}
	loopPath := filepath.Join(paths.HostRoot, "loop")
	require.NoError(t, os.Symlink("loop", loopPath))

	_, err := paths.resolveHostPath("/loop")
	assert.ErrorIs(t, err, syscall.ELOOP)
	assert.Equal(t, loopPath, paths.ResolveDriverRoot())
	spec := &specs.Spec{ContainerEdits: specs.ContainerEdits{Mounts: []*specs.Mount{{HostPath: "/loop/file"}}}}
	assert.True(t, paths.IsSpecStale(spec))
}
