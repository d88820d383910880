package topology

import (
	"fmt"
	"strings"
)

// GPU is one physical GPU. Of its identifiers, only UUID is stable across reboots.
type GPU struct {
	UUID      string `json:"uuid"`
	Model     string `json:"model"`
	MemoryMiB int    `json:"memoryMiB"`
	// NUMANodeID is the NUMANodeID node ID of the GPU's local CPUs, never that of the GPU's own memory.
	NUMANodeID int  `json:"-"`
	CPUs       CPUs `json:"-"`
	// Minor is the device minor number, the N of /dev/nvidiaN.
	Minor        int    `json:"-"`
	BusID        string `json:"pciBusID,omitempty"`
	PCIeRoot     string `json:"pcieRoot,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	ComputeMajor int    `json:"computeMajor,omitempty"`
	ComputeMinor int    `json:"computeMinor,omitempty"`
	// Clique identifies the multi-node NVLink domain, as "<cluster UUID>.<clique ID>".
	Clique string `json:"clique,omitempty"`
	// MemoryIsNUMA is true if the kernel exposes the GPU's memory as a NUMA node.
	MemoryIsNUMA bool `json:"memoryIsNUMA,omitempty"`
	// HasHiddenPeers is true if the GPU has NVLinks to GPUs that are not visible to this process, as in a container.
	HasHiddenPeers bool `json:"-"`
	// Fault is the reason that the GPU is unhealthy. It is empty for a healthy GPU.
	Fault string `json:"fault,omitempty"`
}

// DeviceNode returns the path of the GPU's character device.
func (g GPU) DeviceNode() string { return fmt.Sprintf("/dev/nvidia%d", g.Minor) }

// ListTypeNames returns every GPU type filter value that matches the GPU: each
// contiguous sequence of the tokens of Model, joined by hyphens.
func (g GPU) ListTypeNames() []string {
	var typeNames []string
	tokens := TokenizeModelName(g.Model)
	for start := range tokens {
		for end := start + 1; end <= len(tokens); end++ {
			typeNames = append(typeNames, strings.Join(tokens[start:end], "-"))
		}
	}
	return typeNames
}

// TokenizeModelName splits model into lower-case alphanumeric tokens.
func TokenizeModelName(model string) []string {
	return strings.FieldsFunc(strings.ToLower(model), func(char rune) bool {
		return (char < 'a' || char > 'z') && (char < '0' || char > '9')
	})
}
