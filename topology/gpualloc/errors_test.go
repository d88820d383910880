package gpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestBuildNoFitError(t *testing.T) {
	machine := presets.NewMachine("bridge-pairs")
	free := topology.NewGPUSet(0, 1, 2, 4)
	for _, testCase := range []struct {
		name     string
		request  gpualloc.Request
		filter   gpualloc.Filter
		expected string
	}{
		{
			name:     "request exceeds the total GPU count",
			request:  gpualloc.Request{GPUCount: 9},
			expected: "need 9 GPUs, but the machine has only 8: request fewer GPUs",
		},
		{
			name:    "request exceeds the free GPU count",
			request: gpualloc.Request{GPUCount: 5},
			expected: "need 5 GPUs, but the machine has 4 free of 8 (0,1,2,4): " +
				"request fewer GPUs, or wait until GPUs are released",
		},
		{
			name:    "filter matches no GPU",
			request: gpualloc.Request{GPUCount: 1},
			filter:  gpualloc.Filter{IncludeTypes: []string{"h100"}},
			expected: "need 1 GPU (type h100), but the filter matches 0 of the free GPUs (0,1,2,4): " +
				"request fewer GPUs, or relax the filter",
		},
		{
			name:    "link-strict request exceeds the largest NVLink group",
			request: gpualloc.Request{GPUCount: 3, Mode: gpualloc.ModeLinkStrict},
			expected: "need 3 GPUs connected by NVLink, but among the free GPUs (0,1,2,4) " +
				"the largest such group has 2 (0,1): request fewer GPUs, or use mode link to allow PCIe",
		},
		{
			name:    "near-strict request without NICs",
			request: gpualloc.Request{GPUCount: 1, NIC: gpualloc.NICNearStrict},
			expected: "need 1 GPU with a local RDMA NIC, but the machine has no allocatable NIC: " +
				"use NIC mode near to run without one",
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			allocator := gpualloc.New(machine)
			assert.Zero(t, allocator.SelectGPUs(testCase.request, testCase.filter.BuildCandidates(machine, free)))
			assert.EqualError(t, allocator.BuildNoFitError(testCase.request, testCase.filter, free), testCase.expected)
		})
	}
}
