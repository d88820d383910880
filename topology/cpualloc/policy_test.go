package cpualloc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/cpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// On pcie-8, CPUs 0-31 and 64-95 are local to GPU 0. CPUs i and i+64 are the threads of one core.
func TestApplyPolicy(t *testing.T) {
	const unknownLocalityGPU = 7
	machine := presets.NewMachine("pcie-8")
	machine.GPUs[unknownLocalityGPU].NUMANodeID = topology.UnknownNUMA
	machine.GPUs[unknownLocalityGPU].CPUs = topology.CPUs{}
	allocator := cpualloc.New(machine)
	for _, testCase := range []struct {
		name                          string
		gpu                           int
		cpuCount                      int
		allocated, reserved, previous string
		expectedCPUs                  string
		expectedOutcome               cpualloc.Outcome
	}{
		{
			name:            "unknown locality with an exclusive request",
			gpu:             unknownLocalityGPU,
			cpuCount:        2,
			expectedOutcome: cpualloc.OutcomeLocalityUnknown,
		},
		{
			name:            "unknown locality without an exclusive request",
			gpu:             unknownLocalityGPU,
			expectedOutcome: cpualloc.OutcomeLocalityUnknown,
		},
		{
			name:            "no exclusive request",
			expectedOutcome: cpualloc.OutcomeShared,
		},
		{
			name:            "request exceeds the shared pool",
			cpuCount:        4,
			allocated:       "2-127",
			expectedOutcome: cpualloc.OutcomeInsufficientCPUs,
		},
		{
			name:            "request would empty the shared pool",
			cpuCount:        2,
			allocated:       "2-127",
			expectedOutcome: cpualloc.OutcomeInsufficientCPUs,
		},
		{
			name:            "request exceeds the unreserved CPUs",
			cpuCount:        3,
			allocated:       "4-127",
			reserved:        "0-1",
			expectedOutcome: cpualloc.OutcomeInsufficientCPUs,
		},
		{
			name:            "local CPUs are free",
			cpuCount:        4,
			expectedCPUs:    "0-1,64-65",
			expectedOutcome: cpualloc.OutcomeExclusive,
		},
		{
			name:            "allocated and reserved CPUs are skipped",
			cpuCount:        2,
			allocated:       "1,65",
			reserved:        "0,64",
			expectedCPUs:    "2,66",
			expectedOutcome: cpualloc.OutcomeExclusive,
		},
		{
			name:            "only a reserved CPU remains in the shared pool",
			cpuCount:        2,
			allocated:       "3-127",
			reserved:        "0",
			expectedCPUs:    "1-2",
			expectedOutcome: cpualloc.OutcomeExclusive,
		},
		{
			name:            "previous CPUs are retained",
			cpuCount:        2,
			previous:        "7,71",
			expectedCPUs:    "7,71",
			expectedOutcome: cpualloc.OutcomeExclusive,
		},
		{
			name:            "request exceeds the free local CPUs",
			cpuCount:        4,
			allocated:       "1-31,65-95",
			expectedCPUs:    "0,32,64,96",
			expectedOutcome: cpualloc.OutcomeExclusiveRemote,
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			actualCPUs, actualOutcome := allocator.ApplyPolicy(cpualloc.Request{
				GPUs:              topology.NewGPUSet(testCase.gpu),
				ExclusiveCPUCount: testCase.cpuCount,
				Allocated:         parseCPUs(t, testCase.allocated),
				Reserved:          parseCPUs(t, testCase.reserved),
				Previous:          parseCPUs(t, testCase.previous),
			})
			assert.Equal(t, testCase.expectedOutcome, actualOutcome)
			assert.Equal(t, testCase.expectedCPUs, actualCPUs.String())
		})
	}
}
