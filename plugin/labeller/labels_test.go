package labeller

import (
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func getHardwareLabels(node *allocationtest.Node) map[string]string {
	labels := buildState(node).Labels
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, apis.LabelFitPrefix) })
	return labels
}

func getFitLevel(t *testing.T, node *allocationtest.Node, gpuCount int) int {
	level, err := strconv.Atoi(buildState(node).Labels[apis.LabelFitPrefix+strconv.Itoa(gpuCount)])
	require.NoError(t, err)
	return level
}

func TestHardwareLabelsMatchGPUFeatureDiscoveryFormat(t *testing.T) {
	expected := map[string]string{
		"nvidia.com/gpu.product":       "NVIDIA-H100-80GB-HBM3",
		"nvidia.com/gpu.family":        "hopper",
		"nvidia.com/gpu.count":         "8",
		"nvidia.com/gpu.memory":        "81559",
		"nvidia.com/gpu.compute.major": "9",
		"nvidia.com/gpu.compute.minor": "0",
		apis.Prefix + "nvlink":         "true",
		apis.Prefix + "rdma":           "true",
		apis.Prefix + "simulated":      "true",
		apis.Prefix + "type.h100":      "all",
	}
	actual := getHardwareLabels(allocationtest.New(t, "dgx-h100", allocation.Config{}))
	assert.Subset(t, actual, expected)
	for key := range actual {
		assert.True(t, nodepatch.IsManagedLabel(key), "CleanNode would not remove label %s", key)
	}
}

func TestHardwareLabelsIgnoreAllocationsAndHealth(t *testing.T) {
	node := allocationtest.New(t, "dgx1-v100", allocation.Config{})
	expected := getHardwareLabels(node)
	node.RunPodOnGPUs("a", 0, 1)
	node.SetUnhealthyGPUs(1, 2, 7)
	assert.Equal(t, expected, getHardwareLabels(node))
}

func TestLabelsAreValidForAnyModelName(t *testing.T) {
	for _, testCase := range []struct{ name, model string }{
		{"empty", ""},
		{"whitespace", " "},
		{"parentheses", "GRID A100D-80C (vGPU)"},
		{"non-ASCII", "-Ünïcode™ 卡 -"},
		{"separators", "a/b:c\n"},
		{"value too long", strings.Repeat("Long.", 40)},
		{"key one character too long", strings.Repeat("x", 59)},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			machine := presets.NewMachine("t4-4")
			gpu := &machine.GPUs[0]
			gpu.Model = testCase.model
			gpu.Architecture = testCase.model
			gpu.UUID = testCase.model
			gpu.Clique = testCase.model
			node := allocationtest.New(t, "t4-4", allocation.Config{})
			node.SetMachine(machine)
			for key, value := range buildState(node).Labels {
				assert.Empty(t, content.IsLabelKey(key), key)
				assert.Empty(t, content.IsLabelValue(value), value)
				assert.True(t, nodepatch.IsManagedLabel(key), "CleanNode would not remove label %s", key)
			}
		})
	}
}

func TestFitLevelIsZeroWithoutFreeOptimalSet(t *testing.T) {
	node := allocationtest.New(t, "pcie-8", allocation.Config{})
	node.RunPodOnGPUs("a", 0, 2, 4)
	assert.Positive(t, getFitLevel(t, node, 2))
	assert.Zero(t, getFitLevel(t, node, 4))
	assert.Zero(t, getFitLevel(t, node, 8))
	node.RunPodOnGPUs("b", 6)
	assert.Zero(t, getFitLevel(t, node, 2))
	assert.Positive(t, getFitLevel(t, node, 1))
}

func TestFitLevelIncreasesWithUtilization(t *testing.T) {
	node := allocationtest.New(t, "pcie-8", allocation.Config{})
	levels := []int{getFitLevel(t, node, 1)}
	for gpuIndex := range 7 {
		node.RunPodOnGPUs(strconv.Itoa(gpuIndex), gpuIndex)
		levels = append(levels, getFitLevel(t, node, 1))
	}
	assert.IsNonDecreasing(t, levels)
	assert.Positive(t, levels[0])
	assert.Less(t, levels[0], levels[7])
	assert.LessOrEqual(t, levels[7], 7)
}
