package apis

// Node labels that describe the GPUs. They have the keys and value formats of GPU Feature Discovery (GFD),
// which also writes them where it runs. On a node with mixed models, they describe the GPU with the most memory.
const (
	// LabelGPUProduct is the model name.
	LabelGPUProduct = "nvidia.com/gpu.product"
	// LabelGPUFamily is the architecture name in lower case, such as hopper.
	LabelGPUFamily = "nvidia.com/gpu.family"
	// LabelGPUClique identifies the GPU's multi-node NVLink partition.
	LabelGPUClique = "nvidia.com/gpu.clique"
	// LabelGPUCount is the number of GPUs on the node, including unhealthy ones.
	LabelGPUCount = "nvidia.com/gpu.count"
	// LabelGPUMemory is the memory of one GPU, in MiB.
	LabelGPUMemory = "nvidia.com/gpu.memory"
	// LabelGPUComputeMajor is the major version of the CUDA compute capability.
	LabelGPUComputeMajor = "nvidia.com/gpu.compute.major"
	// LabelGPUComputeMinor is the minor version of the CUDA compute capability.
	LabelGPUComputeMinor = "nvidia.com/gpu.compute.minor"
	// LabelGFDTimestamp is written only by GFD, so its presence shows that GFD runs on the node.
	LabelGFDTimestamp = "nvidia.com/gfd.timestamp"
)

// IsGFDLabel reports whether key is a label that both the agent and GFD write.
func IsGFDLabel(key string) bool {
	switch key {
	case LabelGPUProduct, LabelGPUFamily, LabelGPUClique, LabelGPUCount, LabelGPUMemory,
		LabelGPUComputeMajor, LabelGPUComputeMinor:
		return true
	}
	return false
}

// Node labels that describe the topology.
const (
	// LabelNVLink is "true" if the node has GPUs that NVLink connects, and "false" otherwise.
	LabelNVLink = Prefix + "nvlink"
	// LabelRDMA is "true" if the node has an RDMA NIC, and "false" otherwise.
	LabelRDMA = Prefix + "rdma"
	// LabelSimulated is "true" if the node's GPUs are simulated, and "false" otherwise.
	LabelSimulated = Prefix + "simulated"
	// LabelNVLinkSize is the largest GPU count that satisfies link-strict when every GPU is free.
	LabelNVLinkSize = Prefix + "nvlink-size"
	// LabelNUMASize is the largest GPU count that satisfies numa-strict when every GPU is free.
	LabelNUMASize = Prefix + "numa-size"
	// LabelFitPrefix, followed by a GPU count, is the label that preferred node affinity scores. Its value
	// is 0 if no optimal set of that size is free, and otherwise 1 to 7, increasing with the node's usage.
	LabelFitPrefix = Prefix + "fit-"
)

// LabelAPI is the node label with which an administrator overrides the api setting on one node.
const LabelAPI = Prefix + "api"
