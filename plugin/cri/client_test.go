package cri

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestGetInfo(t *testing.T) {
	client, err := New(filepath.Join(t.TempDir(), "missing.sock"))
	require.NoError(t, err)
	defer client.Close()
	client.runtimeService = &fakeRuntimeService{}

	actual, err := client.GetInfo(t.Context())
	require.NoError(t, err)
	expected := Info{
		Name:           "containerd",
		Version:        "v2.2.0",
		EnableCDI:      new(false),
		CDIDirectories: []string{"/etc/cdi"},
	}
	expected.Containerd.DefaultRuntime = "runc"
	assert.Equal(t, expected, actual)
}

func TestStopContainer(t *testing.T) {
	testCases := []struct {
		name               string
		containerState     runtimeapi.ContainerState
		expectedRemovedIDs []string
	}{
		{"removes a created container", runtimeapi.ContainerState_CONTAINER_CREATED, []string{"a"}},
		{"does not remove an exited container", runtimeapi.ContainerState_CONTAINER_EXITED, nil},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			service := &fakeRuntimeService{containerState: testCase.containerState}
			client := &Client{runtimeService: service}
			require.NoError(t, client.StopContainer(t.Context(), "a"))
			assert.Equal(t, testCase.expectedRemovedIDs, service.removedIDs)
		})
	}
}
