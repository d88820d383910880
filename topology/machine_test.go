package topology_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestFindNVLinkGroupsWithPresets(t *testing.T) {
	testCases := []struct {
		presetName string
		expected   []topology.GPUSet
	}{
		{presetName: "dgx1-v100", expected: []topology.GPUSet{0x0f, 0xf0}},
		{presetName: "dgx2", expected: []topology.GPUSet{0xffff}},
		{presetName: "bridge-pairs", expected: []topology.GPUSet{0x03, 0x0c, 0x30, 0xc0}},
		{presetName: "pcie-8", expected: nil},
	}
	for _, testCase := range testCases {
		t.Run(testCase.presetName, func(t *testing.T) {
			assert.Equal(t, testCase.expected, presets.NewMachine(testCase.presetName).FindNVLinkGroups())
		})
	}
}

func TestAllGPUsWith64GPUs(t *testing.T) {
	assert.Equal(t, 64, topology.New("", make([]topology.GPU, 64), nil).AllGPUs().Len())
}

func TestWithoutLinksPreservesNUMALocality(t *testing.T) {
	machine := presets.NewMachine("dgx-h100").WithoutLinks()
	assert.Empty(t, machine.FindNVLinkGroups())
	assert.True(t, machine.IsSameNUMANode(0, 3))
}
