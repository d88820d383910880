package gpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

func TestFilterBuildCandidates(t *testing.T) {
	machine := topology.New("mixed", []topology.GPU{
		{Model: "NVIDIA A10", UUID: "GPU-aa-00", MemoryMiB: 23028},
		{Model: "NVIDIA A100-SXM4-80GB", UUID: "GPU-aa-01", MemoryMiB: 81920},
		{Model: "NVIDIA H20", UUID: "GPU-bb-00", MemoryMiB: 97871},
		{Model: "NVIDIA H200", UUID: "GPU-bb-01", MemoryMiB: 143771},
	}, nil)
	for _, testCase := range []struct {
		name     string
		filter   gpualloc.Filter
		expected []int
	}{
		{
			name:     "zero value matches every GPU",
			expected: []int{0, 1, 2, 3},
		},
		{
			name:     "type matches whole tokens",
			filter:   gpualloc.Filter{IncludeTypes: gpualloc.ParseTypes(" a10, H20,")},
			expected: []int{0, 2},
		},
		{
			name:     "type matches consecutive tokens",
			filter:   gpualloc.Filter{IncludeTypes: gpualloc.ParseTypes("A100 sxm4")},
			expected: []int{1},
		},
		{
			name:     "types on separate lines",
			filter:   gpualloc.Filter{ExcludeTypes: gpualloc.ParseTypes("NVIDIA A10\nA100 SXM4;H20")},
			expected: []int{3},
		},
		{
			name:     "model numbers separated by spaces",
			filter:   gpualloc.Filter{ExcludeTypes: gpualloc.ParseTypes("A10 H200")},
			expected: []int{1, 2},
		},
		{
			name:     "UUIDs separated by spaces",
			filter:   gpualloc.Filter{ExcludeUUIDs: gpualloc.ParseUUIDs("GPU-aa-00 GPU-bb-01")},
			expected: []int{1, 2},
		},
		{
			name:     "exclusion takes precedence over inclusion",
			filter:   gpualloc.Filter{IncludeTypes: []string{"nvidia"}, ExcludeTypes: []string{"h20"}},
			expected: []int{0, 1, 3},
		},
		{
			name:     "excluded type",
			filter:   gpualloc.Filter{ExcludeTypes: []string{"a10"}},
			expected: []int{1, 2, 3},
		},
		{
			name:     "UUID prefix is optional",
			filter:   gpualloc.Filter{IncludeUUIDs: gpualloc.ParseUUIDs("AA-01, gpu-bb-00")},
			expected: []int{1, 2},
		},
		{
			name:     "partial UUID does not match",
			filter:   gpualloc.Filter{ExcludeUUIDs: gpualloc.ParseUUIDs("GPU-aa,GPU-bb-01")},
			expected: []int{0, 1, 2},
		},
		{
			name:     "minimum memory is inclusive",
			filter:   gpualloc.Filter{MinMemoryMiB: 97871},
			expected: []int{2, 3},
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			expected := gpualloc.Candidates{Eligible: topology.NewGPUSet(testCase.expected...), Free: machine.AllGPUs()}
			assert.Equal(t, expected, testCase.filter.BuildCandidates(machine, machine.AllGPUs()))
		})
	}
}
