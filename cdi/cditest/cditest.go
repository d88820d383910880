// Package cditest loads CDI specs in tests, with the library that container runtimes use.
package cditest

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"
	cdiapi "tags.cncf.io/container-device-interface/pkg/cdi"
)

// LoadSpecs loads the specs in directory, and fails the test if any of them is invalid.
func LoadSpecs(t *testing.T, directory string) *cdiapi.Cache {
	t.Helper()
	cache, err := cdiapi.NewCache(cdiapi.WithSpecDirs(directory), cdiapi.WithAutoRefresh(false))
	require.NoError(t, err)
	require.Empty(t, cache.GetErrors())
	return cache
}

// GetDeviceEdits returns the edits that injecting deviceName applies: those of its spec, then those of the device.
func GetDeviceEdits(t *testing.T, cache *cdiapi.Cache, deviceName string) *cdiapi.ContainerEdits {
	t.Helper()
	device := cache.GetDevice(deviceName)
	require.NotNil(t, device, deviceName)
	return new(cdiapi.ContainerEdits).
		Append(&cdiapi.ContainerEdits{ContainerEdits: &device.GetSpec().ContainerEdits}).
		Append(&cdiapi.ContainerEdits{ContainerEdits: &device.ContainerEdits})
}

// MapDeviceNodes maps the container path of each device node in edits to its host path.
func MapDeviceNodes(edits *cdiapi.ContainerEdits) map[string]string {
	hostPaths := map[string]string{}
	for _, node := range edits.DeviceNodes {
		hostPaths[node.Path] = cmp.Or(node.HostPath, node.Path)
	}
	return hostPaths
}
