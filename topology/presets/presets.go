// Package presets provides the topologies of well-known GPU servers, for simulation and tests.
package presets

import (
	"maps"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// ListNames returns the preset names in sorted order.
func ListNames() []string { return slices.Sorted(maps.Keys(getServerSpecs())) }

// NewMachine returns the machine for the preset called name, or nil if there is no such preset.
func NewMachine(name string) *topology.Machine {
	spec, ok := getServerSpecs()[name]
	if !ok {
		return nil
	}
	return spec.buildMachine(name)
}

// getServerSpecs returns the specification of each preset, keyed by name.
func getServerSpecs() map[string]serverSpec {
	return map[string]serverSpec{
		"dgx1-v100": {
			gpuTemplate: topology.GPU{
				Model:        "Tesla V100-SXM2-32GB",
				Architecture: "Volta",
				MemoryMiB:    32768,
				ComputeMajor: 7,
			},
			gpuCount:           8,
			countNVLinks:       countCubeMeshLinks,
			gpusPerSwitch:      2,
			gpusPerHostBridge:  4,
			sameSwitchLink:     topology.PIX,
			gpusPerNIC:         2,
			coresPerSocket:     20,
			threadsPerCore:     2,
			coresPerCache:      20,
			memoryGiBPerSocket: 256,
		},
		"dgx-a100": {
			gpuTemplate: topology.GPU{
				Model:        "NVIDIA A100-SXM4-80GB",
				Architecture: "Ampere",
				MemoryMiB:    81920,
				ComputeMajor: 8,
			},
			gpuCount:           8,
			countNVLinks:       newUniformLinkCounter(12),
			gpusPerSwitch:      2,
			gpusPerHostBridge:  2,
			sameSwitchLink:     topology.PXB,
			gpusPerNIC:         1,
			coresPerSocket:     64,
			threadsPerCore:     2,
			coresPerCache:      4,
			memoryGiBPerSocket: 1024,
		},
		"dgx-h100": {
			gpuTemplate: topology.GPU{
				Model:        "NVIDIA H100 80GB HBM3",
				Architecture: "Hopper",
				MemoryMiB:    81559,
				ComputeMajor: 9,
			},
			gpuCount:           8,
			countNVLinks:       newUniformLinkCounter(18),
			gpusPerSwitch:      1,
			gpusPerHostBridge:  1,
			sameSwitchLink:     topology.PXB,
			gpusPerNIC:         1,
			coresPerSocket:     56,
			threadsPerCore:     2,
			coresPerCache:      56,
			memoryGiBPerSocket: 1024,
		},
		"dgx2": {
			gpuTemplate: topology.GPU{
				Model:        "Tesla V100-SXM3-32GB",
				Architecture: "Volta",
				MemoryMiB:    32768,
				ComputeMajor: 7,
			},
			gpuCount:           16,
			countNVLinks:       newUniformLinkCounter(6),
			gpusPerSwitch:      2,
			gpusPerHostBridge:  4,
			sameSwitchLink:     topology.PIX,
			gpusPerNIC:         2,
			coresPerSocket:     24,
			threadsPerCore:     2,
			coresPerCache:      24,
			memoryGiBPerSocket: 768,
		},
		"gb200": {
			gpuTemplate: topology.GPU{
				Model:        "NVIDIA GB200",
				Architecture: "Blackwell",
				MemoryMiB:    189471,
				ComputeMajor: 10,
				MemoryIsNUMA: true,
				Clique:       "7c1e52d0-41b7-4c6a-9f3e-5b2a8d6e0c14.1",
			},
			gpuCount:           4,
			countNVLinks:       newUniformLinkCounter(18),
			gpusPerSwitch:      1,
			gpusPerHostBridge:  1,
			sameSwitchLink:     topology.NODE,
			gpusPerNIC:         1,
			coresPerSocket:     72,
			threadsPerCore:     1,
			coresPerCache:      72,
			memoryGiBPerSocket: 480,
		},
		"pcie-8": {
			gpuTemplate: topology.GPU{
				Model:        "NVIDIA L40S",
				Architecture: "Ada Lovelace",
				MemoryMiB:    46068,
				ComputeMajor: 8,
				ComputeMinor: 9,
			},
			gpuCount:           8,
			countNVLinks:       newUniformLinkCounter(0),
			gpusPerSwitch:      2,
			gpusPerHostBridge:  2,
			sameSwitchLink:     topology.PIX,
			coresPerSocket:     32,
			threadsPerCore:     2,
			coresPerCache:      8,
			memoryGiBPerSocket: 512,
		},
		"bridge-pairs": {
			gpuTemplate: topology.GPU{
				Model:        "NVIDIA RTX A6000",
				Architecture: "Ampere",
				MemoryMiB:    49140,
				ComputeMajor: 8,
				ComputeMinor: 6,
			},
			gpuCount:           8,
			countNVLinks:       countBridgePairLinks,
			gpusPerSwitch:      1,
			gpusPerHostBridge:  1,
			sameSwitchLink:     topology.NODE,
			coresPerSocket:     32,
			threadsPerCore:     2,
			coresPerCache:      8,
			memoryGiBPerSocket: 256,
		},
		"t4-4": {
			gpuTemplate: topology.GPU{
				Model:        "Tesla T4",
				Architecture: "Turing",
				MemoryMiB:    15360,
				ComputeMajor: 7,
				ComputeMinor: 5,
			},
			gpuCount:           4,
			countNVLinks:       newUniformLinkCounter(0),
			gpusPerSwitch:      1,
			gpusPerHostBridge:  1,
			sameSwitchLink:     topology.NODE,
			coresPerSocket:     12,
			threadsPerCore:     2,
			coresPerCache:      12,
			memoryGiBPerSocket: 96,
		},
	}
}

// newUniformLinkCounter models a server in which every GPU pair has nvlinkCount NVLinks, as with an NVSwitch.
func newUniformLinkCounter(nvlinkCount int) nvlinkCounter {
	return func(int, int) int { return nvlinkCount }
}

// countBridgePairLinks models NVLink bridges that connect GPUs 0 and 1, 2 and 3, and so on, with four links each.
func countBridgePairLinks(gpuIndex, peerIndex int) int {
	if gpuIndex/2 == peerIndex/2 {
		return 4
	}
	return 0
}

// countCubeMeshLinks models the hybrid cube mesh of the DGX-1: two fully connected quads, a link between
// GPU i and GPU i+4, and a second link on each edge of one ring through all eight GPUs.
func countCubeMeshLinks(gpuIndex, peerIndex int) int {
	ring := []int{0, 3, 2, 1, 5, 6, 7, 4}
	ringDistance := (slices.Index(ring, gpuIndex) - slices.Index(ring, peerIndex) + len(ring)) % len(ring)
	switch {
	case ringDistance == 1 || ringDistance == len(ring)-1:
		return 2
	case gpuIndex/4 == peerIndex/4 || gpuIndex%4 == peerIndex%4:
		return 1
	default:
		return 0
	}
}
