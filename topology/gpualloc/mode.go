package gpualloc

import (
	"fmt"
	"slices"
	"strings"
)

// Mode sets the first ranking criterion of a request: the bottleneck link or the NUMA node count.
// A strict mode also makes NVLink connectivity or a single NUMA node a hard constraint.
type Mode uint8

// The values of the nvidia.com/device-topology-mode annotation. The strict modes must stay last,
// because the search tests for them with mode >= ModeLinkStrict.
const (
	ModeNone Mode = iota
	ModeLink
	ModeNUMA
	ModeLinkStrict
	ModeNUMAStrict
)

// NICMode sets whether a local RDMA NIC for each GPU is not requested, preferred or required.
type NICMode uint8

// The values of the gpu-affinity.nri.io/nic annotation.
const (
	NICNone NICMode = iota
	NICNear
	NICNearStrict
)

func listModeNames() []string {
	return []string{"none", "link", "numa", "link-strict", "numa-strict"}
}

func listNICModeNames() []string { return []string{"none", "near", "near-strict"} }

func (m Mode) String() string    { return listModeNames()[m] }
func (m NICMode) String() string { return listNICModeNames()[m] }

// ParseMode parses a topology mode. An empty value is ModeNone.
func ParseMode(value string) (Mode, error) { return ParseEnum[Mode](value, listModeNames()...) }

// ParseNICMode parses a NIC mode. An empty value is NICNone.
func ParseNICMode(value string) (NICMode, error) {
	return ParseEnum[NICMode](value, listNICModeNames()...)
}

// ParseSpread parses a scheduler policy, and returns true for "spread" and false for "binpack" or an empty value.
func ParseSpread(value string) (bool, error) {
	policyIndex, err := ParseEnum[uint8](value, "binpack", "spread")
	return policyIndex == 1, err
}

// ParseEnum returns the index of value in validValues, ignoring case and surrounding white space.
// An empty value has index 0.
func ParseEnum[T ~uint8](value string, validValues ...string) (T, error) {
	normalized := strings.ToLower(strings.TrimSpace(value))
	if index := slices.Index(validValues, normalized); index >= 0 {
		return T(index), nil
	}
	if normalized == "" {
		return 0, nil
	}
	return 0, fmt.Errorf("unknown value %q: use one of %s", value, strings.Join(validValues, ", "))
}
