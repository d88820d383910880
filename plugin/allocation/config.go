package allocation

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// Config has the administrator's settings and the node properties that the agent has detected.
type Config struct {
	API     apis.API
	Sharing apis.Sharing
	// PinningDisabled turns off the pinning of containers to the CPUs of their GPUs.
	PinningDisabled bool
	// StaticCPUManager is set if kubelet's static CPU manager policy owns the cpusets.
	StaticCPUManager bool
	// ReservedCPUs are excluded from the cpusets of pinned containers.
	ReservedCPUs cpuset.CPUSet
	// BlockedReason, if not nil, is the error with which new allocations are rejected.
	BlockedReason error
}

// isEqual compares all fields. BlockedReason is compared by its message.
func (c Config) isEqual(other Config) bool {
	return c.API == other.API &&
		c.Sharing == other.Sharing &&
		c.PinningDisabled == other.PinningDisabled &&
		c.StaticCPUManager == other.StaticCPUManager &&
		c.ReservedCPUs.Equals(other.ReservedCPUs) &&
		fmt.Sprint(c.BlockedReason) == fmt.Sprint(other.BlockedReason)
}
