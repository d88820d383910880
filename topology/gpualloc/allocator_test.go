package gpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestSelectGPUsWithBridgePairs(t *testing.T) {
	pairs := [][2]int{{0, 2}, {1, 3}, {4, 5}, {6, 7}}
	machine := newBridgedMachine([]int{0, 0, 0, 0, 1, 1, 1, 1}, pairs...)
	for mode := gpualloc.ModeNone; mode <= gpualloc.ModeNUMAStrict; mode++ {
		t.Run(mode.String(), func(t *testing.T) {
			request := gpualloc.Request{GPUCount: 2, Mode: mode}
			actual := gpualloc.New(machine).SelectGPUs(request, buildCandidates(machine, 0))
			assert.Equal(t, topology.NewGPUSet(1, 3), actual, "expected a bridge pair, not consecutive indexes")
		})
	}
}

func TestSelectGPUsWithBridgesAcrossNUMANodes(t *testing.T) {
	for _, testCase := range []struct {
		name        string
		numaNodeIDs []int
		mode        gpualloc.Mode
		expected    []int
	}{
		{"link-strict selects a bridge pair", []int{0, 1, 2, 3}, gpualloc.ModeLinkStrict, []int{0, 1}},
		{"numa-strict selects no GPUs", []int{0, 1, 2, 3}, gpualloc.ModeNUMAStrict, nil},
		{"link prefers a bridge pair", []int{0, 1, 0, 1}, gpualloc.ModeLink, []int{0, 1}},
		{"numa prefers one NUMA node", []int{0, 1, 0, 1}, gpualloc.ModeNUMA, []int{0, 2}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			machine := newBridgedMachine(testCase.numaNodeIDs, [2]int{0, 1}, [2]int{2, 3})
			request := gpualloc.Request{GPUCount: 2, Mode: testCase.mode}
			actual := gpualloc.New(machine).SelectGPUs(request, buildCandidates(machine))
			assert.Equal(t, topology.NewGPUSet(testCase.expected...), actual)
		})
	}
}

func TestSelectGPUsWithPCIeSwitchWithoutP2P(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	machine.SetPath(0, 1, topology.Path{PCIe: topology.PIX, NoP2P: true})
	actual := gpualloc.New(machine).SelectGPUs(gpualloc.Request{GPUCount: 2}, buildCandidates(machine, 4, 5, 6, 7))
	assert.Equal(t, topology.NewGPUSet(2, 3), actual)
}

func TestSelectGPUsWithSequentialSingleGPURequests(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	for _, testCase := range []struct {
		name     string
		spread   bool
		expected []int
	}{
		{name: "binpack fills one socket", expected: []int{0, 1, 2, 3}},
		{name: "spread uses each PCIe switch", spread: true, expected: []int{0, 2, 4, 6}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			request := gpualloc.Request{GPUCount: 1, Spread: testCase.spread}
			var allocated topology.GPUSet
			for range 4 {
				allocated |= gpualloc.New(machine).SelectGPUs(request, buildCandidates(machine, allocated.List()...))
			}
			assert.Equal(t, topology.NewGPUSet(testCase.expected...), allocated)
		})
	}
}

func TestSelectGPUsWithTieBreakScores(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	allocator := gpualloc.New(machine)
	request := gpualloc.Request{GPUCount: 2}
	candidates := buildCandidates(machine)
	candidates.TieBreakScores = []int{0, 0, 0, 0, 0, 0, 1, 0}
	assert.Equal(t, topology.NewGPUSet(6, 7), allocator.SelectGPUs(request, candidates))

	candidates.Eligible &^= topology.NewGPUSet(7)
	assert.Equal(t, topology.NewGPUSet(0, 1), allocator.SelectGPUs(request, candidates),
		"the bottleneck link must take precedence over TieBreakScores")
}

func TestSelectGPUsIgnoresNonexistentGPUs(t *testing.T) {
	for _, testCase := range []struct {
		name    string
		machine *topology.Machine
	}{
		{name: "exact search", machine: presets.NewMachine("t4-4")},
		{name: "greedy search", machine: newQuadMachine(24)},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			allocator := gpualloc.New(testCase.machine)
			candidates := gpualloc.NewCandidates(^topology.GPUSet(0))
			gpuCount := len(testCase.machine.GPUs)
			actual := allocator.SelectGPUs(gpualloc.Request{GPUCount: gpuCount}, candidates)
			assert.Equal(t, testCase.machine.AllGPUs(), actual)
			assert.Zero(t, allocator.SelectGPUs(gpualloc.Request{GPUCount: gpuCount + 1}, candidates))
		})
	}
}

func TestIsOptimal(t *testing.T) {
	allocator := gpualloc.New(presets.NewMachine("dgx1-v100"))
	assert.True(t, allocator.IsOptimal(topology.NewGPUSet(0, 3)))
	assert.False(t, allocator.IsOptimal(topology.NewGPUSet(0, 1)), "the pair has 1 NVLink instead of 2")
	assert.False(t, allocator.IsOptimal(topology.NewGPUSet(0, 4)), "the pair spans 2 NUMA nodes")
}

// BenchmarkFirstSelection measures New and the first SelectGPUs, which build the lookup table,
// on a machine with 16 GPUs on which all sets of a size have equal scores.
func BenchmarkFirstSelection(b *testing.B) {
	machine := newBridgedMachine(make([]int, 16))
	for b.Loop() {
		actual := gpualloc.New(machine).SelectGPUs(gpualloc.Request{GPUCount: 8}, buildCandidates(machine))
		require.Equal(b, 8, actual.Len())
	}
}
