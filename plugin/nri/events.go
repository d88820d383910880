package nri

import (
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// reportAllocation records the metric and the Events for a container that was allocated GPUs.
func (p *Plugin) reportAllocation(containerName string, result allocation.AllocationResult) {
	p.Metrics.RecordDecision(result.Pod.GPURequest.Mode, apis.OutcomeAllocated)
	p.emitEvent(result.Pod, v1.EventTypeNormal, apis.ReasonGPUsAssigned, p.describeAllocation(containerName, result))
	if result.CPUWarning != "" {
		message := fmt.Sprintf("container %s: %s", containerName, result.CPUWarning)
		p.emitEvent(result.Pod, v1.EventTypeWarning, apis.ReasonCPUsNotIdeal, message)
	}
}

func (p *Plugin) describeAllocation(containerName string, result allocation.AllocationResult) string {
	message := fmt.Sprintf("container %s: GPUs %s", containerName, result.Indexes)
	if result.MemoryMiB > 0 {
		message += fmt.Sprintf(", %d MiB per GPU", result.MemoryMiB)
	}
	message += " (" + result.Reason + ")"
	if len(result.NICs) > 0 {
		message += "; NICs " + strings.Join(result.NICs, ",")
		if !p.InjectNICs {
			message += " are closest, but were not injected because the chart value nics is empty"
		}
	}
	if result.ExclusiveCPUs {
		message += "; exclusive CPUs " + result.CPUs
	} else if result.CPUs != "" {
		message += "; shared CPUs " + result.CPUs
	}
	if result.Mems != "" {
		message += "; memory on NUMA " + result.Mems
	}
	return message
}

// reportAllocationError records the metric and the Event for a container whose allocation failed with err.
func (p *Plugin) reportAllocationError(pod *podinfo.Pod, containerName string, err error) {
	p.Metrics.RecordDecision(pod.GPURequest.Mode, apis.OutcomeRejected)
	message := fmt.Sprintf("cannot create container %s: %v", containerName, err)
	p.emitEvent(pod, v1.EventTypeWarning, apis.ReasonAllocationRejected, message)
}

func (p *Plugin) reportStartedWithoutGPUs(pod *podinfo.Pod, containerName string) {
	message := fmt.Sprintf("stopping container %s: it started without its GPUs while the NRI plugin was disconnected",
		containerName)
	p.emitEvent(pod, v1.EventTypeWarning, apis.ReasonStartedWithoutGPUs, message)
}

// emitEvent logs message and records it in an Event on pod.
func (p *Plugin) emitEvent(pod *podinfo.Pod, eventType, reason, message string) {
	logrus.WithFields(logrus.Fields{"pod": pod.Key(), "reason": reason}).Info(message)
	p.Events.Event(pod.Reference(), eventType, reason, message)
}
