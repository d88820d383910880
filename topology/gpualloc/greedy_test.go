package gpualloc_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
)

func TestGreedySearchWithOneCompleteNVLinkGroup(t *testing.T) {
	machine := newQuadMachine(64)
	candidates := buildCandidates(machine)
	for gpu := 0; gpu < 60; gpu += 4 {
		candidates.Eligible &^= topology.NewGPUSet(gpu)
	}
	actual := gpualloc.New(machine).SelectGPUs(gpualloc.Request{GPUCount: 4}, candidates)
	assert.Equal(t, topology.NewGPUSet(60, 61, 62, 63), actual)
}

func TestGreedySearchWithSchedulerPolicy(t *testing.T) {
	machine := newQuadMachine(32)
	allocator := gpualloc.New(machine)
	for _, testCase := range []struct {
		name                string
		spread              bool
		allocated, expected []int
	}{
		{name: "binpack", allocated: []int{20, 21}, expected: []int{22, 23}},
		{name: "spread", spread: true, allocated: []int{0, 1}, expected: []int{8, 9}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			request := gpualloc.Request{GPUCount: 2, Spread: testCase.spread}
			actual := allocator.SelectGPUs(request, buildCandidates(machine, testCase.allocated...))
			assert.Equal(t, topology.NewGPUSet(testCase.expected...), actual)
		})
	}
}

func TestGreedySearchMatchesOracleOnRegularTopology(t *testing.T) {
	random := newSeededRandom()
	machine := newQuadMachine(24)
	allocator := gpualloc.New(machine)
	oracle := gpualloctest.NewOracle(machine)
	for range 20 {
		free := gpualloctest.GenerateGPUSet(random, machine, 10)
		for _, request := range gpualloctest.ListRequests(4) {
			expected := oracle.FindBestSet(request, gpualloc.NewCandidates(free))
			actual := allocator.SelectGPUs(request, gpualloc.NewCandidates(free))
			require.Equal(t, expected.Len(), actual.Len(), "request %+v, free %s", request, free)
			if actual != 0 {
				require.Equal(t, oracle.ComputeRanks(request, expected)[:2], oracle.ComputeRanks(request, actual)[:2],
					"request %+v, free %s: expected %s, actual %s", request, free, expected, actual)
			}
		}
	}
}

func TestGreedySearchIsReportedAsInexact(t *testing.T) {
	machine := newQuadMachine(17)
	allocator := gpualloc.New(machine)
	assert.False(t, allocator.IsExact())

	request := gpualloc.Request{GPUCount: 2}
	candidates := buildCandidates(machine)
	selected := allocator.SelectGPUs(request, candidates)
	assert.Contains(t, allocator.ExplainSelection(request, candidates, selected), "not exact")

	assert.True(t, gpualloc.New(newQuadMachine(16)).IsExact())
}

// BenchmarkGreedySearch is expected to take less than 10 ms per operation for each GPU count.
func BenchmarkGreedySearch(b *testing.B) {
	machine := gpualloctest.GenerateMachine(newSeededRandom(), topology.MaxGPUCount)
	for _, gpuCount := range []int{2, 8, 32, 48, 63} {
		b.Run(fmt.Sprintf("%d of 64", gpuCount), func(b *testing.B) {
			request := gpualloc.Request{GPUCount: gpuCount}
			for b.Loop() {
				require.Equal(b, gpuCount, gpualloc.New(machine).SelectGPUs(request, buildCandidates(machine)).Len())
			}
		})
	}
}
