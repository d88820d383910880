package inventory

import (
	"fmt"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// reportHealthChanges calls OnHealthChange for each difference between previous and current. If previous is nil
// or has a different GPU count, the GPU indexes are not comparable, and it reports every unhealthy GPU of current.
func (m *Monitor) reportHealthChanges(previous, current *topology.Machine) {
	isComparable := previous != nil && len(previous.GPUs) == len(current.GPUs)
	if previous != nil && !isComparable {
		message := fmt.Sprintf("the driver now reports %d GPUs, not %d", len(current.GPUs), len(previous.GPUs))
		m.OnHealthChange(len(current.GPUs) > len(previous.GPUs), message)
	}
	for i, gpu := range current.GPUs {
		previousFault := ""
		if isComparable {
			previousFault = previous.GPUs[i].Fault
		}
		switch {
		case gpu.Fault != "" && gpu.Fault != previousFault:
			m.OnHealthChange(false, fmt.Sprintf("GPU %d (%s) is unhealthy: %s", i, gpu.UUID, gpu.Fault))
		case gpu.Fault == "" && previousFault != "":
			m.OnHealthChange(true, fmt.Sprintf("GPU %d (%s) is healthy again", i, gpu.UUID))
		case gpu.Fault == "" && isComparable:
			m.reportLinkChanges(previous, current, i)
		}
	}
}

// reportLinkChanges reports each changed link from gpuIndex to a GPU that is healthy in both machines.
// It considers only higher peer indexes, so that each link is reported once.
func (m *Monitor) reportLinkChanges(previous, current *topology.Machine, gpuIndex int) {
	for peerIndex := range (current.HealthyGPUs() & previous.HealthyGPUs()).All() {
		previousLink := previous.Paths[gpuIndex][peerIndex].Link()
		currentLink := current.Paths[gpuIndex][peerIndex].Link()
		if peerIndex > gpuIndex && currentLink != previousLink {
			message := fmt.Sprintf("the link between GPUs %d and %d is now %s, not %s",
				gpuIndex, peerIndex, currentLink, previousLink)
			m.OnHealthChange(currentLink > previousLink, message)
		}
	}
}
