// Package apis defines the released contract between users, the Helm chart, the
// agent and the CLI: resource names, labels, annotations, Event reasons and JSON formats.
//
// The keys under nvidia.com/ are those of vgpu-manager and GPU Feature Discovery,
// so that pod specs written for those projects run unchanged.
package apis

const (
	// DriverName is the name of the DRA driver.
	DriverName = "gpu-affinity.nri.io"
	// Prefix is the prefix of the resource names, labels and annotations that this project defines.
	Prefix = DriverName + "/"
	// PluginName is the name of the NRI plugin that injects GPUs into containers.
	PluginName = "gpu-affinity"
	// ValidatorPluginName is the name of the adjustment validator, the NRI plugin that rejects a GPU pod's
	// container if PluginName did not adjust it. Existing pods list this name in AnnotationRequiredPlugins.
	ValidatorPluginName = "gpu-affinity-guard"
)
