package apis

import "github.com/gpu-affinity/gpu-affinity/topology/gpualloc"

// API is the Kubernetes API through which a node advertises its GPUs. A node uses
// only one, because the scheduler would otherwise allocate a GPU once through each.
type API uint8

const (
	// APIResources advertises GPUs as extended resources in node.status.
	APIResources API = iota
	// APIDRA advertises GPUs as Dynamic Resource Allocation devices in ResourceSlices.
	APIDRA
)

func listAPINames() []string { return []string{"resources", "dra"} }

// String returns the value of the api setting that selects a.
func (a API) String() string { return listAPINames()[a] }

// ParseAPI parses the value of the api setting or of LabelAPI.
func ParseAPI(value string) (API, error) {
	return gpualloc.ParseEnum[API](value, listAPINames()...)
}

// Sharing selects whether pods can share a GPU, and whether their memory limits are enforced.
type Sharing uint8

const (
	// SharingOff allocates only whole GPUs.
	SharingOff Sharing = iota
	// SharingTrusted allocates GPU shares, but does not enforce their memory limits.
	SharingTrusted
	// SharingEnforced allocates GPU shares whose memory limits the NVIDIA driver enforces.
	SharingEnforced
)

func listSharingNames() []string { return []string{"off", "trusted", "enforced"} }

// String returns the value of the sharing setting that selects s.
func (s Sharing) String() string { return listSharingNames()[s] }

// ParseSharing parses the value of the sharing setting.
func ParseSharing(value string) (Sharing, error) {
	return gpualloc.ParseEnum[Sharing](value, listSharingNames()...)
}

// Isolation is the parsed value of AnnotationIsolation.
type Isolation uint8

const (
	// IsolationNone allows the pod to share GPUs and nodes with other pods.
	IsolationNone Isolation = iota
	// IsolationGPU prevents the pod from sharing a GPU with another pod.
	IsolationGPU
	// IsolationNode prevents GPU pods of other namespaces from running on the pod's node.
	IsolationNode
)

// ParseIsolation parses the value of AnnotationIsolation.
func ParseIsolation(value string) (Isolation, error) {
	return gpualloc.ParseEnum[Isolation](value, "none", "gpu", "node")
}
