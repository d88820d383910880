package gpualloc_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// randomCase is a request on a random, partially allocated machine.
type randomCase struct {
	machine    *topology.Machine
	allocator  *gpualloc.Allocator
	oracle     *gpualloctest.Oracle
	request    gpualloc.Request
	candidates gpualloc.Candidates
}

func (c randomCase) String() string {
	return fmt.Sprintf("request %+v, candidates %+v", c.request, c.candidates)
}

func (c randomCase) selectGPUs() topology.GPUSet {
	return c.allocator.SelectGPUs(c.request, c.candidates)
}

// generateCases generates one machine for each of gpuCounts, and returns 40 cases per machine. It is deterministic.
func generateCases(gpuCounts ...int) []randomCase {
	random := newSeededRandom()
	var cases []randomCase
	for _, gpuCount := range gpuCounts {
		machine := gpualloctest.GenerateMachine(random, gpuCount)
		allocator := gpualloc.New(machine)
		oracle := gpualloctest.NewOracle(machine)
		for range 40 {
			candidates := gpualloc.NewCandidates(gpualloctest.GenerateGPUSet(random, machine, 1+random.IntN(gpuCount)))
			candidates.Free |= gpualloctest.GenerateGPUSet(random, machine, random.IntN(2))
			requests := gpualloctest.ListRequests(min(candidates.Eligible.Len()+1, 8))
			request := requests[random.IntN(len(requests))]
			request.Spread = random.IntN(4) == 0
			if random.IntN(4) == 0 {
				candidates.Required = gpualloctest.GenerateGPUSet(random, machine, 1)
			}
			cases = append(cases, randomCase{
				machine:    machine,
				allocator:  allocator,
				oracle:     oracle,
				request:    request,
				candidates: candidates,
			})
		}
	}
	return cases
}

func generateSmallMachineCases() []randomCase {
	return generateCases(slices.Repeat([]int{1, 2, 3, 5, 6, 7, 8, 9}, 4)...)
}

func TestSelectGPUsMatchesOracleOnPresets(t *testing.T) {
	for _, name := range presets.ListNames() {
		machine := presets.NewMachine(name)
		if len(machine.GPUs) > 8 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			allocator := gpualloc.New(machine)
			oracle := gpualloctest.NewOracle(machine)
			for free := topology.GPUSet(1); free <= machine.AllGPUs(); free++ {
				for _, request := range gpualloctest.ListRequests(free.Len()) {
					expected := oracle.FindBestSet(request, gpualloc.NewCandidates(free))
					actual := allocator.SelectGPUs(request, gpualloc.NewCandidates(free))
					require.True(t, actual.IsSubsetOf(free) && oracle.IsAtLeastAsGood(request, actual, expected),
						"request %+v, free %s: expected %s, actual %s", request, free, expected, actual)
				}
			}
		})
	}
}

func TestSelectGPUsMatchesOracleOnRandomMachines(t *testing.T) {
	for _, testCase := range append(generateSmallMachineCases(), generateCases(12, 16)...) {
		expected := testCase.oracle.FindBestSet(testCase.request, testCase.candidates)
		actual := testCase.selectGPUs()
		require.True(t, testCase.oracle.IsAtLeastAsGood(testCase.request, actual, expected),
			"%s: expected %s, actual %s", testCase, expected, actual)
	}
}

func TestSelectGPUsSatisfiesConstraints(t *testing.T) {
	var successCount int
	for _, testCase := range append(generateSmallMachineCases(), generateCases(17, 24, 64)...) {
		actual := testCase.selectGPUs()
		if actual == 0 {
			continue
		}
		successCount++
		require.True(t, actual.IsSubsetOf(testCase.candidates.Eligible), "%s: actual %s", testCase, actual)
		require.True(t, testCase.candidates.Required.IsSubsetOf(actual), "%s: actual %s", testCase, actual)
		require.True(t, testCase.oracle.IsAllowed(testCase.request, actual), "%s: actual %s", testCase, actual)
	}
	assert.Greater(t, successCount, 300)
}

func TestSelectGPUsIsDeterministicUnderConcurrency(t *testing.T) {
	sequentialCases := generateCases(6, 8, 10, 20)
	concurrentCases := generateCases(6, 8, 10, 20)
	var waitGroup sync.WaitGroup
	for i, testCase := range sequentialCases {
		expected := testCase.selectGPUs()
		waitGroup.Go(func() { assert.Equal(t, expected, concurrentCases[i].selectGPUs()) })
	}
	waitGroup.Wait()
}

func TestSelectGPUsWithRenumberedGPUs(t *testing.T) {
	random := newSeededRandom()
	for _, testCase := range generateSmallMachineCases() {
		permutation := random.Perm(len(testCase.machine.GPUs))
		renumbered := gpualloctest.RenumberMachine(testCase.machine, permutation)
		expected := testCase.selectGPUs()
		actual := gpualloc.New(renumbered).SelectGPUs(testCase.request, gpualloc.Candidates{
			Eligible: gpualloctest.RenumberGPUSet(testCase.candidates.Eligible, permutation),
			Free:     gpualloctest.RenumberGPUSet(testCase.candidates.Free, permutation),
			Required: gpualloctest.RenumberGPUSet(testCase.candidates.Required, permutation),
		})
		require.Equal(t, expected.Len(), actual.Len(), testCase)
		if expected != 0 {
			expectedRanks := testCase.oracle.ComputeRanks(testCase.request, expected)
			actualRanks := gpualloctest.NewOracle(renumbered).ComputeRanks(testCase.request, actual)
			require.Equal(t, expectedRanks, actualRanks, testCase)
		}
	}
}

// countDisjointSets returns the maximum number of disjoint subsets of free that have the size of optimal,
// and a bottleneck link and a NUMA node count that are at least as good.
func countDisjointSets(oracle *gpualloctest.Oracle, optimal, free topology.GPUSet) int {
	var maxCount int
	for subset := free; subset != 0; subset = (subset - 1) & free {
		if subset.Len() == optimal.Len() &&
			oracle.ComputeBottleneckLink(subset) >= oracle.ComputeBottleneckLink(optimal) &&
			oracle.CountNUMANodes(subset) <= oracle.CountNUMANodes(optimal) {
			maxCount = max(maxCount, 1+countDisjointSets(oracle, optimal, free&^subset))
		}
	}
	return maxCount
}

func TestSelectGPUsMinimizesFragmentation(t *testing.T) {
	random := newSeededRandom()
	for _, name := range []string{"dgx1-v100", "pcie-8", "bridge-pairs", "dgx-h100"} {
		t.Run(name, func(t *testing.T) {
			machine := presets.NewMachine(name)
			allocator := gpualloc.New(machine)
			oracle := gpualloctest.NewOracle(machine)
			optimalQuad := oracle.FindBestSet(gpualloc.Request{GPUCount: 4}, buildCandidates(machine))
			optimalPair := oracle.FindBestSet(gpualloc.Request{GPUCount: 2}, buildCandidates(machine))
			countOptimalSets := func(free topology.GPUSet) []int {
				return []int{countDisjointSets(oracle, optimalQuad, free), countDisjointSets(oracle, optimalPair, free)}
			}
			for range 30 {
				free := gpualloctest.GenerateGPUSet(random, machine, 3+random.IntN(6))
				request := gpualloc.Request{GPUCount: 1 + random.IntN(3)}
				actual := allocator.SelectGPUs(request, gpualloc.NewCandidates(free))
				for subset := free; subset != 0; subset = (subset - 1) & free {
					if !oracle.IsAtLeastAsGood(request, subset, actual) {
						continue
					}
					comparison := slices.Compare(countOptimalSets(free&^actual), countOptimalSets(free&^subset))
					require.GreaterOrEqual(t, comparison, 0, "free %s: expected %s, actual %s", free, subset, actual)
				}
			}
		})
	}
}

func TestFindLargestGroupPredictsSelectGPUs(t *testing.T) {
	for _, testCase := range append(generateSmallMachineCases(), generateCases(20)...) {
		free := testCase.candidates.Eligible
		largest := testCase.allocator.FindLargestGroup(testCase.request, free)
		selected := testCase.allocator.SelectGPUs(testCase.request, gpualloc.NewCandidates(free))
		assert.Equal(t, testCase.request.GPUCount <= largest.Len(), selected != 0, testCase)
	}
}
