// Package hostdemo tests `make demo MACHINE=host` with stubs of the driver's two libraries. Nothing else is simulated:
// the agent loads NVML and generates the CDI spec, NVIDIA's CDI hook runs, and the container loads libcuda.
package hostdemo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

const driverVersion = "580.0.1"

// installStubDriver returns a driver root with the stub libraries, and with device nodes that behave like /dev/null.
func installStubDriver(t *testing.T, deviceNames ...string) string {
	if os.Geteuid() != 0 {
		t.Skip("the test cluster needs root")
	}
	driverRoot := t.TempDir()
	for _, directory := range []string{"lib64", "dev"} {
		require.NoError(t, os.Mkdir(filepath.Join(driverRoot, directory), 0o755))
	}
	headerDirectory, err := cluster.RunCommand("", "go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml")
	require.NoError(t, err)
	for library, source := range map[string]string{"libnvidia-ml": "testdata/nvml.c", "libcuda": "testdata/cuda.c"} {
		path := filepath.Join(driverRoot, "lib64", library+".so.")
		_, err := cluster.RunCommand("", "gcc", "-shared", "-fPIC", "-o", path+driverVersion, source,
			"-Wl,-soname,"+library+".so.1", "-I", strings.TrimSpace(headerDirectory),
			`-DDRIVER_VERSION="`+driverVersion+`"`)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(library+".so."+driverVersion, path+"1"))
	}
	for _, name := range deviceNames {
		path := filepath.Join(driverRoot, "dev", name)
		require.NoError(t, unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	}
	return driverRoot
}

func runHostDemo(t *testing.T, driverRoot string) (string, error) {
	root, err := repo.FindRoot()
	require.NoError(t, err)
	output, err := exec.Command("make", "-C", root, "demo", "MACHINE=host", "DRIVER_ROOT="+driverRoot).CombinedOutput()
	return string(output), err
}

func TestHostDemoWithStubDriver(t *testing.T) {
	output, err := runHostDemo(t, installStubDriver(t, "nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1", "nvidia2"))
	require.NoError(t, err, output)
	assert.Equal(t, 2, strings.Count(output, "read the same bytes back"), "expected two of the three GPUs:\n%s", output)
	assert.Contains(t, output, "Failed as expected: loading the CUDA driver library")
	assert.NotContains(t, output, "simulat")
}

func TestHostDemoWithUnreadyAgent(t *testing.T) {
	output, err := runHostDemo(t, installStubDriver(t, "nvidiactl", "nvidia0", "nvidia1", "nvidia2"))
	require.Error(t, err, output)
	assert.Regexp(t, `the agent is not ready: .*/dev/nvidia-uvm.*\nagent log:\n.*level=warning`, output)
}

func TestHostDemoWithoutDriver(t *testing.T) {
	output, err := runHostDemo(t, t.TempDir())
	require.Error(t, err, output)
	assert.Contains(t, output, "MACHINE=host found no usable GPU: libnvidia-ml.so.1 is not under")
}
