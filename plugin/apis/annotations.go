package apis

// Pod annotations.
const (
	// AnnotationTopologyMode selects the topology constraint on a container's GPUs, such as link or numa-strict.
	AnnotationTopologyMode = "nvidia.com/device-topology-mode"
	// AnnotationIncludeTypes lists the GPU models that the pod accepts.
	AnnotationIncludeTypes = "nvidia.com/include-gpu-type"
	// AnnotationExcludeTypes lists the GPU models that the pod must not use.
	AnnotationExcludeTypes = "nvidia.com/exclude-gpu-type"
	// AnnotationIncludeUUIDs lists the GPU UUIDs that the pod accepts.
	AnnotationIncludeUUIDs = "nvidia.com/include-gpu-uuid"
	// AnnotationExcludeUUIDs lists the GPU UUIDs that the pod must not use.
	AnnotationExcludeUUIDs = "nvidia.com/exclude-gpu-uuid"
	// AnnotationDevicePolicy selects binpack or spread placement among the GPUs of a node.
	AnnotationDevicePolicy = "nvidia.com/device-scheduler-policy"
	// AnnotationNodePolicy selects binpack or spread placement among nodes.
	AnnotationNodePolicy = "nvidia.com/node-scheduler-policy"
	// AnnotationNIC requests the RDMA NICs that are closest to the GPUs, as a preference
	// (near) or as a requirement (near-strict).
	AnnotationNIC = Prefix + "nic"
	// AnnotationIsolation selects the pod's Isolation: none, gpu or node.
	AnnotationIsolation = Prefix + "isolation"
	// AnnotationRequiredPlugins is a JSON list of NRI plugin names, which the admission policy sets on GPU pods.
	// containerd's default validator rejects the pod's containers while a listed plugin is disconnected.
	AnnotationRequiredPlugins = "required-plugins.noderesource.dev/pod"
)

// Node annotations, which the agent writes.
const (
	// AnnotationNodeTopology is the JSON list of the links between GPUs, in vgpu-manager's format.
	AnnotationNodeTopology = "nvidia.com/node-device-topology"
	// AnnotationNodeState is the JSON encoding of NodeState.
	AnnotationNodeState = Prefix + "state"
)

// AnnotationAllocation is the container annotation in which the NRI plugin records a container's
// allocation. It is stored in containerd, and the agent restores allocations from it after a restart.
const AnnotationAllocation = Prefix + "grant"
