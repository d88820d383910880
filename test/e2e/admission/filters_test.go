package admission

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const (
	firstUUID  = "ce176653-3d2e-7b29-65c7-5c7cc4425ae6"
	secondUUID = "0a1b2c3d-0000-1111-2222-333344445555"
	// maxErrorLength is the length above which an admission error is no longer readable.
	maxErrorLength = 600
)

// filterKeys has the include and exclude annotations of each GPU attribute.
var filterKeys = map[string][2]string{
	"type": {apis.AnnotationIncludeTypes, apis.AnnotationExcludeTypes},
	"uuid": {apis.AnnotationIncludeUUIDs, apis.AnnotationExcludeUUIDs},
}

// formatList returns a comma-separated list of entryCount entries. format takes the index of the entry.
func formatList(format string, entryCount int) string {
	entries := make([]string, entryCount)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(entries, ",")
}

func formatUUIDList(entryCount int) string {
	return formatList("GPU-%08x-3d2e-7b29-65c7-5c7cc4425ae6", entryCount)
}

func TestPolicyAndAgentParseSameFilterEntries(t *testing.T) {
	bothUUIDs := []string{firstUUID, secondUUID}
	for _, testCase := range []struct {
		name, attribute, value string
		expected               []string
	}{
		{"semicolons", "type", "T4;L40S", []string{"t4", "l40s"}},
		{"model numbers with spaces", "type", "T4 L40S GH200 4090", []string{"t4", "l40s", "gh200", "4090"}},
		{"model numbers with a slash", "type", "V100S/A10G", []string{"v100s", "a10g"}},
		{"one model per line", "type", "Tesla T4\r\nRTX A6000\n", []string{"tesla-t4", "rtx-a6000"}},
		{"vertical bar", "type", "Tesla T4 | H100 NVL", []string{"tesla-t4", "h100-nvl"}},
		{"fullwidth comma", "type", "Tesla T4，H20", []string{"tesla-t4", "h20"}},
		{"JSON list", "type", `["Tesla T4", "L4"]`, []string{"tesla-t4", "l4"}},
		{"several numbers in one model", "type", "A100-PG509-200, RTX 5090 D v2, H100 80GB HBM3",
			[]string{"a100-pg509-200", "rtx-5090-d-v2", "h100-80gb-hbm3"}},
		{"UUIDs with spaces", "uuid", "GPU-" + firstUUID + " " + strings.ToUpper(secondUUID), bothUUIDs},
		{"one UUID per line", "uuid", "- GPU-" + firstUUID + "\n- GPU-" + secondUUID + "\n", bothUUIDs},
		{"UUIDs in a JSON list", "uuid", `["` + firstUUID + `","gpu-` + secondUUID + `"]`, bothUUIDs},
		{"UUID with en dashes", "uuid", strings.ReplaceAll("GPU-"+firstUUID, "-", "–"), []string{firstUUID}},
		{"output of nvidia-smi -L", "uuid",
			"GPU 0: Tesla T4 (UUID: GPU-" + firstUUID + ")\nGPU 1: Tesla T4 (UUID: GPU-" + secondUUID + ")", bothUUIDs},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			keys := filterKeys[testCase.attribute]
			pod := suite.NewFixture(t).CreatePod("p",
				WithGPUs(1), WithAnnotation(keys[0], testCase.value), WithAnnotation(keys[1], testCase.value))
			var exclusions string
			for _, entry := range testCase.expected {
				exclusions += testCase.attribute + "." + entry + " NotIn all & "
			}
			var expectedTerms []string
			for _, entry := range testCase.expected {
				expectedTerms = append(expectedTerms, exclusions+testCase.attribute+"."+entry+" Exists")
			}
			assert.Equal(t, expectedTerms, formatRequiredTerms(pod))

			info := podinfo.FromPod(pod, true)
			require.NoError(t, info.ValidationError)
			assert.Equal(t, testCase.expected, slices.Concat(info.Filter.IncludeTypes, info.Filter.IncludeUUIDs))
			assert.Equal(t, testCase.expected, slices.Concat(info.Filter.ExcludeTypes, info.Filter.ExcludeUUIDs))
		})
	}
}

func TestPolicyAndAgentRejectSameFilters(t *testing.T) {
	for _, testCase := range []struct{ name, attribute, value, expectedError string }{
		{"two model names", "type", "H100, Tesla T4 RTX A6000", `"tesla-t4-rtx-a6000" is not one GPU model`},
		{"conjunction", "type", "T4 or L40S", `"t4-or-l40s" is not one GPU model`},
		{"too long for a label", "type", strings.Repeat("x", 5000), "is not one GPU model"},
		{"too many types", "type", formatList("x%d", 257), "more than 256 entries"},
		{"indexes", "uuid", "0,1", `"0" is not a full GPU UUID`},
		{"shortened UUID", "uuid", firstUUID + ",GPU-0a1b2c3d", `"0a1b2c3d" is not a full GPU UUID`},
		{"extra digit", "uuid", firstUUID + "0", "is not a full GPU UUID"},
		{"MIG device", "uuid", "MIG-" + firstUUID, "is not a full GPU UUID"},
		{"CEL syntax", "uuid", `"}]) + '$(x)`, `"x" is not a full GPU UUID`},
		{"512 UUIDs", "uuid", formatUUIDList(512), "more than 256 entries"},
		{"5000 UUIDs", "uuid", formatUUIDList(5000), "more than 256 entries"},
	} {
		for _, key := range filterKeys[testCase.attribute] {
			t.Run(testCase.name+"/"+key, func(t *testing.T) {
				pod := NewPod("p", WithGPUs(1), WithAnnotation(key, testCase.value))
				agentErr := podinfo.FromPod(pod, true).ValidationError
				assert.ErrorContains(t, agentErr, testCase.expectedError)

				_, err := suite.NewFixture(t).Pods().Create(t.Context(), pod, metav1.CreateOptions{})
				require.ErrorContains(t, err, testCase.expectedError)
				assert.ErrorContains(t, err, fmt.Sprint(agentErr))
				assert.Less(t, len(err.Error()), maxErrorLength)
			})
		}
	}
}

func TestLargestFiltersFitCELCostLimit(t *testing.T) {
	for _, testCase := range []struct{ includeCount, excludeCount int }{{256, 0}, {0, 256}, {16, 16}, {256, 256}} {
		t.Run(fmt.Sprintf("include %d, exclude %d", testCase.includeCount, testCase.excludeCount), func(t *testing.T) {
			fixture := suite.NewFixture(t)
			pod := fixture.CreatePod("p", WithGPUs(1), WithPodMutation(setUserConstraints),
				WithAnnotation(apis.AnnotationIncludeUUIDs, formatUUIDList(testCase.includeCount)),
				WithAnnotation(apis.AnnotationExcludeUUIDs, formatUUIDList(testCase.excludeCount)))
			fixture.RunKubectl("", "label", "pod", "p", "updated=true")

			pod.ObjectMeta = metav1.ObjectMeta{Name: "copy", Labels: pod.Labels, Annotations: pod.Annotations}
			podCopy, err := fixture.Pods().Create(t.Context(), pod, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, formatRequiredTerms(pod), formatRequiredTerms(podCopy))
		})
	}
}

// Release 0.1.0 allocated GPUs to pods whose filters the policy now rejects.
func TestInvalidFilterKeepsCommittedAllocation(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	pod := podinfotest.NewGPUPod("a", 1).WithRequiredPlugins()
	container := node.RunPod(pod)
	expected := container.Result.GPUs
	node.AddPods(pod.WithAnnotation(apis.AnnotationExcludeUUIDs, "0,1"))
	assert.Empty(t, node.RestartAgent(nil), "the running container must not be stopped")

	node.StopContainer(container, allocation.ExitFailed)
	node.RestartAgent(new(node.GetCheckpoint()))
	assert.Equal(t, expected, node.StartContainer(pod, "main").Result.GPUs)
}
