package gpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestExplainSelection(t *testing.T) {
	for _, testCase := range []struct {
		name           string
		preset         string
		gpuCount       int
		allocated      []int
		tieBreakScores []int
		expected       string
	}{
		{
			name:      "bottleneck link",
			preset:    "pcie-8",
			gpuCount:  2,
			allocated: []int{0, 4, 6},
			expected:  "has bottleneck link NODE",
		},
		{
			name:      "NUMA node count",
			preset:    "dgx-h100",
			gpuCount:  4,
			allocated: []int{0},
			expected:  "spans 2 NUMA nodes",
		},
		{
			name:      "no alternative set",
			preset:    "pcie-8",
			gpuCount:  5,
			allocated: []int{5, 7, 3},
			expected:  "no other set satisfies the request",
		},
		{
			name:      "fragmentation",
			preset:    "pcie-8",
			gpuCount:  1,
			allocated: []int{2},
			expected:  "would fragment the free GPUs more",
		},
		{
			name:     "GPU indexes",
			preset:   "pcie-8",
			gpuCount: 2,
			expected: "2,3, has an equal score but higher GPU indexes",
		},
		{
			name:      "second-best set has the lowest indexes among equal alternatives",
			preset:    "pcie-8",
			gpuCount:  2,
			allocated: []int{6, 7},
			expected:  "0,1, has equal connectivity but would fragment",
		},
		{
			name:           "tie-break scores",
			preset:         "pcie-8",
			gpuCount:       2,
			tieBreakScores: []int{0, 0, 0, 0, 0, 0, 1, 1},
			expected:       "has equal connectivity but a lower tie-break score",
		},
		{
			name:      "suboptimal selection",
			preset:    "pcie-8",
			gpuCount:  2,
			allocated: []int{0, 2, 4, 6},
			expected:  "optimal with all GPUs free: bottleneck link PIX",
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			machine := presets.NewMachine(testCase.preset)
			allocator := gpualloc.New(machine)
			request := gpualloc.Request{GPUCount: testCase.gpuCount}
			candidates := buildCandidates(machine, testCase.allocated...)
			candidates.TieBreakScores = testCase.tieBreakScores
			selected := allocator.SelectGPUs(request, candidates)
			assert.Contains(t, allocator.ExplainSelection(request, candidates, selected), testCase.expected)
		})
	}
}
