package apis

// Reasons of Events on a Node. Alerts match these values, so they must not change.
const (
	// ReasonGPUsAdvertised reports that the node advertises its GPUs to the scheduler.
	ReasonGPUsAdvertised = "GPUsOffered"
	// ReasonGPUsNotAdvertised reports why the node advertises no GPUs.
	ReasonGPUsNotAdvertised = "GPUsNotOffered"
	// ReasonGPURecovered reports that an unhealthy GPU or link is healthy again.
	ReasonGPURecovered = "GPURecovered"
	// ReasonGPUFault reports that a GPU or link is unhealthy.
	ReasonGPUFault = "GPUFault"
)

// Reasons of Events on a Pod. Alerts match these values, so they must not change.
const (
	// ReasonGPUsAssigned reports the GPUs, NICs, CPUs and NUMA nodes that were allocated to a container.
	ReasonGPUsAssigned = "GPUsAssigned"
	// ReasonAllocationRejected reports the allocation error that failed a container's creation. Kubelet retries.
	ReasonAllocationRejected = "GPUsRefused"
	// ReasonCPUsNotIdeal reports that a container's CPUs do not fully satisfy its pod's topology mode.
	ReasonCPUsNotIdeal = "CPUsNotIdeal"
	// ReasonStartedWithoutGPUs reports that the agent is stopping a container that was
	// created without its GPUs while the NRI plugin was disconnected.
	ReasonStartedWithoutGPUs = "StartedWithoutGPUs"
	// ReasonWaitingForGPUs reports why the node cannot allocate GPUs to a pod that is bound to it.
	ReasonWaitingForGPUs = "WaitingForGPUs"
	// ReasonRescheduling reports that the agent deleted a pending pod so that its controller replaces it.
	ReasonRescheduling = "Rescheduling"
)
