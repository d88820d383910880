package cpualloc_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func parseCPUs(t *testing.T, list string) cpuset.CPUSet {
	t.Helper()
	cpus, err := cpuset.Parse(list)
	require.NoError(t, err)
	return cpus
}

// On pcie-8, NUMA node 0 has GPUs 0-3, CPUs 0-31 and their sibling threads 64-95. Each L3 cache has 8 cores.
func TestSelectExclusiveCPUs(t *testing.T) {
	allocator := cpualloc.New(presets.NewMachine("pcie-8"))
	for _, testCase := range []struct {
		name                          string
		gpus                          []int
		cpuCount                      int
		allocated, previous, expected string
	}{
		{
			name:     "selects whole local cores",
			gpus:     []int{4},
			cpuCount: 4,
			expected: "32-33,96-97",
		},
		{
			name:     "distributes CPUs in proportion to the GPU count of each NUMA node",
			gpus:     []int{0, 1, 2, 4},
			cpuCount: 8,
			expected: "0-2,32,64-66,96",
		},
		{
			name:     "distributes an odd CPU count evenly",
			gpus:     []int{0, 4},
			cpuCount: 5,
			expected: "0,32-33,64,96",
		},
		{
			name:     "distributes 2 CPUs over 2 NUMA nodes",
			gpus:     []int{0, 4},
			cpuCount: 2,
			expected: "0,32",
		},
		{
			name:      "selects the smallest sufficient L3 cache",
			gpus:      []int{0},
			cpuCount:  4,
			allocated: "8-13,72-77",
			expected:  "14-15,78-79",
		},
		{
			name:      "skips an L3 cache with too few free CPUs",
			gpus:      []int{0},
			cpuCount:  6,
			allocated: "0-5,64-69",
			expected:  "8-10,72-74",
		},
		{
			name:      "selects a single thread from a partially allocated core",
			gpus:      []int{0},
			cpuCount:  1,
			allocated: "9",
			expected:  "73",
		},
		{
			name:      "falls back to remote CPUs",
			gpus:      []int{0},
			cpuCount:  4,
			allocated: "1-31,65-95",
			expected:  "0,32,64,96",
		},
		{
			name:     "retains the previous CPUs when the count increases",
			gpus:     []int{0},
			cpuCount: 4,
			previous: "7,71",
			expected: "0,7,64,71",
		},
		{
			name:     "retains whole cores when the count decreases",
			gpus:     []int{0},
			cpuCount: 2,
			previous: "6-7,70-71",
			expected: "6,70",
		},
		{
			name:      "returns the empty set when too few CPUs are free",
			gpus:      []int{0},
			cpuCount:  3,
			allocated: "2-127",
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			gpus := topology.NewGPUSet(testCase.gpus...)
			free := allocator.AllCPUs().Difference(parseCPUs(t, testCase.allocated))
			actual := allocator.SelectExclusiveCPUs(gpus, testCase.cpuCount, free, parseCPUs(t, testCase.previous))
			assert.Equal(t, testCase.expected, actual.String())
		})
	}
}

func TestSelectCPUsByNUMADistance(t *testing.T) {
	gpu := topology.GPU{NUMANodeID: 0, CPUs: topology.CPUs{CPUSet: parseCPUs(t, "0-1")}}
	machine := topology.New("three nodes", []topology.GPU{gpu}, nil)
	for nodeID, distances := range [][]int{{10, 32, 12}, {32, 10, 32}, {12, 32, 10}} {
		machine.NUMANodes = append(machine.NUMANodes, topology.NUMANode{
			ID:        nodeID,
			CPUs:      topology.CPUs{CPUSet: cpuset.New(2*nodeID, 2*nodeID+1)},
			Distances: distances,
		})
	}
	allocator := cpualloc.New(machine)
	gpus := machine.AllGPUs()
	allCPUs := allocator.AllCPUs()
	assert.Equal(t, "0-1", allocator.SelectSharedCPUs(gpus, 0, allCPUs).String())
	assert.Equal(t, "0-1,4-5", allocator.SelectSharedCPUs(gpus, 3, allCPUs).String())
	assert.Equal(t, "4-5", allocator.SelectSharedCPUs(gpus, 1, parseCPUs(t, "2-5")).String())
	assert.Equal(t, "0-5", allocator.SelectSharedCPUs(gpus, 99, allCPUs).String())
	assert.Equal(t, "0-1,4", allocator.SelectExclusiveCPUs(gpus, 3, allCPUs, cpuset.New()).String())
}

func TestSelectSharedCPUsWithUnknownNUMANode(t *testing.T) {
	machine := presets.NewMachine("t4-4")
	machine.GPUs[3].NUMANodeID = topology.UnknownNUMA
	machine.GPUs[3].CPUs = topology.CPUs{}
	allocator := cpualloc.New(machine)
	gpus := topology.NewGPUSet(3)
	assert.True(t, allocator.GetLocalCPUs(gpus).IsEmpty())
	assert.Equal(t, allocator.AllCPUs().String(), allocator.SelectSharedCPUs(gpus, 1, allocator.AllCPUs()).String())
}

func TestSelectExclusiveCPUsIgnoresNonexistentCPUs(t *testing.T) {
	allocator := cpualloc.New(presets.NewMachine("t4-4"))
	actual := allocator.SelectExclusiveCPUs(topology.NewGPUSet(0), 3, parseCPUs(t, "0-1,900-910"), cpuset.New())
	assert.Empty(t, actual.List())
}

func TestSelectCPUsWithRandomRequests(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for _, name := range presets.ListNames() {
		t.Run(name, func(t *testing.T) {
			machine := presets.NewMachine(name)
			permutation := random.Perm(len(machine.GPUs))
			allocator := cpualloc.New(machine)
			secondAllocator := cpualloc.New(machine)
			renumberedAllocator := cpualloc.New(gpualloctest.RenumberMachine(machine, permutation))
			totalCPUCount := allocator.AllCPUs().Size()
			generateCPUSet := func(maxCount int) cpuset.CPUSet {
				shuffled := random.Perm(totalCPUCount)
				return cpuset.New(shuffled[:random.IntN(maxCount+1)]...)
			}
			for range 40 {
				gpus := gpualloctest.GenerateGPUSet(random, machine, 1+random.IntN(len(machine.GPUs)))
				free := generateCPUSet(totalCPUCount)
				cpuCount := 1 + random.IntN(free.Size()+1)
				actual := allocator.SelectExclusiveCPUs(gpus, cpuCount, free, cpuset.New())
				if cpuCount > free.Size() {
					require.True(t, actual.IsEmpty())
					continue
				}
				local := allocator.GetLocalCPUs(gpus)
				require.Equal(t, cpuCount, actual.Size())
				require.True(t, actual.IsSubsetOf(free), "selected an allocated CPU")
				require.Equal(t, min(cpuCount, free.Intersection(local).Size()), actual.Intersection(local).Size(),
					"selected remote CPUs while local CPUs were free")

				repeated := secondAllocator.SelectExclusiveCPUs(gpus, cpuCount, free, cpuset.New())
				require.Equal(t, actual.String(), repeated.String(), "the result is not deterministic")

				renumberedGPUs := gpualloctest.RenumberGPUSet(gpus, permutation)
				renumbered := renumberedAllocator.SelectExclusiveCPUs(renumberedGPUs, cpuCount, free, cpuset.New())
				require.Equal(t, actual.String(), renumbered.String(), "the result depends on the GPU indexes")

				previous := generateCPUSet(cpuCount + 4)
				resized := allocator.SelectExclusiveCPUs(gpus, cpuCount, free, previous)
				require.Equal(t, cpuCount, resized.Size())
				require.True(t, resized.IsSubsetOf(free), "selected an allocated CPU")
				expectedRetainedCount := min(cpuCount, previous.Intersection(free).Size())
				require.Equal(t, expectedRetainedCount, resized.Intersection(previous).Size(),
					"replaced previous CPUs that were free")

				shared := allocator.SelectSharedCPUs(gpus, cpuCount, free)
				require.True(t, shared.IsSubsetOf(free))
				require.GreaterOrEqual(t, shared.Size(), cpuCount)
			}
		})
	}
}
