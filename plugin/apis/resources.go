package apis

import v1 "k8s.io/api/core/v1"

// Extended resources that users set in container limits.
const (
	// ResourceVGPUNumber is the number of GPUs.
	ResourceVGPUNumber v1.ResourceName = "nvidia.com/vgpu-number"
	// ResourceVGPUMemory is the memory on each GPU, in MiB: the size of a share
	// on a node with sharing enabled, and otherwise the minimum size of the GPU.
	ResourceVGPUMemory v1.ResourceName = "nvidia.com/vgpu-memory"
	// ResourceVGPUCores is the percentage of each GPU's compute capacity that a share reserves.
	ResourceVGPUCores v1.ResourceName = "nvidia.com/vgpu-cores"
	// ResourceGPU is the number of whole GPUs, under the name that NVIDIA's device plugin uses.
	// A node advertises it only if the chart value serveNvidiaGPU is true.
	ResourceGPU v1.ResourceName = "nvidia.com/gpu"
)

// Topology resources. The admission policy adds requests for them, so that the
// scheduler selects a node that has a suitable group of free GPUs.
const (
	// ResourceNUMAGPUs counts GPUs on one NUMA node, for the topology mode numa-strict.
	ResourceNUMAGPUs v1.ResourceName = Prefix + "numa-gpus"
	// ResourceNVLinkGPUs counts GPUs in one NVLink group, for the topology mode link-strict.
	ResourceNVLinkGPUs v1.ResourceName = Prefix + "nvlink-gpus"
	// ResourceRDMAGPUs counts GPUs that have a local RDMA NIC, for the NIC mode near-strict.
	ResourceRDMAGPUs v1.ResourceName = Prefix + "rdma-gpus"
	// ResourceWholeGPUs counts unshared GPUs, for whole-GPU requests when sharing is enabled.
	ResourceWholeGPUs v1.ResourceName = Prefix + "whole-gpus"
)

// ListResourceNames returns every extended resource that a node can advertise.
func ListResourceNames() []v1.ResourceName {
	return []v1.ResourceName{
		ResourceVGPUNumber, ResourceVGPUMemory, ResourceVGPUCores, ResourceGPU,
		ResourceNUMAGPUs, ResourceNVLinkGPUs, ResourceRDMAGPUs, ResourceWholeGPUs,
	}
}
