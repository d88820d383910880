package ocihook_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/ocihook"
)

func TestFindContainerCgroup(t *testing.T) {
	testCases := []struct {
		name       string
		ociState   string
		cgroupFile string
		// expected is empty if an error is expected.
		expected string
	}{
		{
			name:       "container cgroup",
			ociState:   `{"pid":7}`,
			cgroupFile: "0::/kubepods/a/b\n",
			expected:   "/sys/fs/cgroup/kubepods/a/b",
		},
		{
			name:       "colons in the path",
			ociState:   `{"pid":7}`,
			cgroupFile: "0::/a.slice:cri-containerd:b\n",
			expected:   "/sys/fs/cgroup/a.slice:cri-containerd:b",
		},
		{name: "root cgroup", ociState: `{"pid":7}`, cgroupFile: "0::/\n"},
		{name: "hybrid hierarchy", ociState: `{"pid":7}`, cgroupFile: "3:memory:/a\n0::/a\n"},
		{name: "cgroup v1", ociState: `{"pid":7}`, cgroupFile: "3:memory:/a\n"},
		{name: "empty cgroup file", ociState: `{"pid":7}`},
		{name: "state without pid", ociState: `{}`, cgroupFile: "0::/a\n"},
		{name: "empty state", cgroupFile: "0::/a\n"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			procDirectory := t.TempDir()
			processDirectory := filepath.Join(procDirectory, "7")
			require.NoError(t, os.Mkdir(processDirectory, 0o700))
			cgroupFilePath := filepath.Join(processDirectory, "cgroup")
			require.NoError(t, os.WriteFile(cgroupFilePath, []byte(testCase.cgroupFile), 0o600))

			actual, err := ocihook.FindContainerCgroup(strings.NewReader(testCase.ociState), procDirectory)
			assert.Equal(t, testCase.expected, actual)
			assert.Equal(t, testCase.expected == "", err != nil, "error: %v", err)
		})
	}
}
