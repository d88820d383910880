package gpualloc

import "github.com/gpu-affinity/gpu-affinity/topology"

// Request is the GPU request of one container.
type Request struct {
	GPUCount int
	Mode     Mode
	NIC      NICMode
	// Spread prefers GPUs that are distant from allocated GPUs. The default, binpack, minimizes fragmentation.
	Spread bool
}

// IsStrict reports whether the request has a topology constraint, and so can fail although GPUCount GPUs are eligible.
func (r Request) IsStrict() bool { return r.Mode >= ModeLinkStrict || r.NIC == NICNearStrict }

// Candidates describes the GPUs from which SelectGPUs selects.
type Candidates struct {
	// Eligible has the GPUs that can be allocated to the container.
	Eligible topology.GPUSet
	// Free has the GPUs without an allocation. The search preserves optimal sets among them for later requests.
	Free topology.GPUSet
	// Required has the GPUs that the result must include.
	Required topology.GPUSet
	// TieBreakScores is optional, and indexed by GPU. Among sets with equal connectivity, the highest sum is selected.
	TieBreakScores []int
}

// NewCandidates returns candidates in which all of gpus are eligible and free.
func NewCandidates(gpus topology.GPUSet) Candidates { return Candidates{Eligible: gpus, Free: gpus} }

func (c Candidates) sumTieBreakScores(gpus topology.GPUSet) int64 {
	var sum int64
	for gpu := range gpus.All() {
		if gpu < len(c.TieBreakScores) {
			sum += int64(c.TieBreakScores[gpu])
		}
	}
	return sum
}
