// Package kubelet reads the plugin sockets and state files in kubelet's root directory.
package kubelet

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const dialTimeout = time.Second

// gpuAllocatorSocketPattern matches the socket names of NVIDIA's device plugin and DRA driver,
// HAMi and vgpu-manager, but not those of NVIDIA's network plugins.
var gpuAllocatorSocketPattern = regexp.MustCompile(`(?i)^nvidia\.sock$|nvidia.*(gpu|mig)|vgpu|gpu\.nvidia\.com|hami`)

// RootDirectory is the path of kubelet's --root-dir.
type RootDirectory string

// deviceManagerCheckpoint is the subset of kubelet_internal_checkpoint that the agent reads.
type deviceManagerCheckpoint struct {
	RegisteredDevices map[v1.ResourceName][]string
	PodDeviceEntries  []struct {
		PodUID       types.UID
		ResourceName string
	}
}

// FindConflictingSocket returns the path of a socket on which another GPU allocator listens, or "" if there is none.
func (d RootDirectory) FindConflictingSocket() string {
	for _, subdirectory := range []string{"device-plugins", "plugins_registry"} {
		directory := filepath.Join(string(d), subdirectory)
		entries, _ := os.ReadDir(directory) // A missing directory contains no sockets.
		for _, entry := range entries {
			socketPath := filepath.Join(directory, entry.Name())
			if gpuAllocatorSocketPattern.MatchString(entry.Name()) && isListening(socketPath) {
				return socketPath
			}
		}
	}
	return ""
}

// isListening distinguishes an active socket from the stale socket file of a killed plugin.
func isListening(socketPath string) bool {
	connection, err := net.DialTimeout("unix", socketPath, dialTimeout)
	if err != nil {
		return false
	}
	_ = connection.Close()
	return true
}

// CheckStaleRegistrations returns an error if one of resourceNames is registered to a device plugin. Kubelet keeps
// the registration for five minutes after the plugin stops, and fails each new pod that requests the resource.
func (d RootDirectory) CheckStaleRegistrations(resourceNames ...v1.ResourceName) error {
	registeredDevices := d.readDeviceManagerCheckpoint().RegisteredDevices
	for _, name := range resourceNames {
		if _, isRegistered := registeredDevices[name]; isRegistered {
			return fmt.Errorf("resource %q is still registered to a device plugin; "+
				"kubelet removes the registration 5m after the plugin stops", name)
		}
	}
	return nil
}

// HasDevicePluginAllocation reports whether a device plugin has allocated an NVIDIA GPU resource to the pod.
func (d RootDirectory) HasDevicePluginAllocation(podUID types.UID) bool {
	for _, entry := range d.readDeviceManagerCheckpoint().PodDeviceEntries {
		if entry.PodUID == podUID && isNVIDIAGPUResource(entry.ResourceName) {
			return true
		}
	}
	return false
}

func isNVIDIAGPUResource(resourceName string) bool {
	return strings.HasPrefix(resourceName, "nvidia.com/") && strings.Contains(resourceName, "gpu")
}

// readDeviceManagerCheckpoint returns the zero value if the file is missing or invalid.
// Kubelet creates the file when the first device plugin registers.
func (d RootDirectory) readDeviceManagerCheckpoint() deviceManagerCheckpoint {
	var content struct{ Data deviceManagerCheckpoint }
	data, _ := os.ReadFile(filepath.Join(string(d), "device-plugins", "kubelet_internal_checkpoint"))
	_ = json.Unmarshal(data, &content)
	return content.Data
}

// HasStaticCPUPolicy reports whether kubelet's CPU manager uses the static policy, and therefore sets cpusets.
// It returns false if cpu_manager_state is missing or invalid.
func (d RootDirectory) HasStaticCPUPolicy() bool {
	var state struct{ PolicyName string }
	data, _ := os.ReadFile(filepath.Join(string(d), "cpu_manager_state"))
	_ = json.Unmarshal(data, &state)
	return state.PolicyName == "static"
}
