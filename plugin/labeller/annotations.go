package labeller

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// maxPendingReasonLength limits a pending reason, in characters. A reason can quote a pod annotation,
// which could otherwise make the Node exceed the API server's size limit for annotations.
const maxPendingReasonLength = 500

// buildStateAnnotation returns the content of apis.AnnotationNodeState. It does not distinguish
// reserved from committed allocations, because that would cost one more Node patch per pod.
func buildStateAnnotation(snapshot allocation.Snapshot, unavailableReason error) apis.NodeState {
	state := apis.NodeState{
		API:     snapshot.API.String(),
		Sharing: snapshot.Sharing.String(),
		Free:    snapshot.GetFreeGroups(),
	}
	if unavailableReason != nil {
		state.UnavailableReason = unavailableReason.Error()
	}
	for _, gpu := range snapshot.GPUAllocator.Machine().GPUs {
		state.GPUs = append(state.GPUs, apis.GPUState{UUID: gpu.UUID, Fault: gpu.Fault})
	}
	for _, status := range snapshot.Pods {
		nicRequest := gpualloc.Request{NIC: status.Pod.GPURequest.NIC}
		for _, containerAllocation := range status.Allocations {
			state.Assignments = append(state.Assignments, apis.ContainerAssignment{
				Pod:       status.Pod.Key(),
				Container: containerAllocation.Container,
				GPUs:      containerAllocation.Indexes.List(),
				MemoryMiB: containerAllocation.MemoryMiB,
				Links:     snapshot.GPUAllocator.DescribeGPUs(nicRequest, containerAllocation.Indexes),
			})
		}
		if reason := snapshot.GetPendingReason(status); reason != nil {
			state.PendingPods = append(state.PendingPods, apis.PendingPod{
				Pod:    status.Pod.Key(),
				Reason: fmt.Sprintf("%.*s", maxPendingReasonLength, reason),
			})
		}
	}
	return state
}

// gpuLinks is one element of the JSON array in apis.AnnotationNodeTopology.
type gpuLinks struct {
	Index int `json:"index"`
	// Links maps each peer GPU's index to the PCIe link class, followed by the NVLink class if there is one.
	Links map[int][]int `json:"links"`
}

// buildTopologyAnnotation returns the value of apis.AnnotationNodeTopology.
func buildTopologyAnnotation(machine *topology.Machine) string {
	gpus := make([]gpuLinks, len(machine.GPUs))
	for gpuIndex := range gpus {
		links := map[int][]int{}
		for peerIndex := range (machine.AllGPUs() &^ topology.NewGPUSet(gpuIndex)).All() {
			path := machine.Paths[gpuIndex][peerIndex]
			links[peerIndex] = slices.Compact([]int{int(path.PCIe), int(path.Link())})
		}
		gpus[gpuIndex] = gpuLinks{Index: gpuIndex, Links: links}
	}
	encoded, _ := json.Marshal(gpus) // integers always marshal
	return string(encoded)
}
