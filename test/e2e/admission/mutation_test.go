package admission

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const (
	tenantLabel = apis.Prefix + "tenant"
	// containerPluginsAnnotation overrides apis.AnnotationRequiredPlugins for the container "main".
	containerPluginsAnnotation = "required-plugins.noderesource.dev/container.main"
)

// listExtendedResources returns "<container> <resource>=<quantity>" for each extended resource limit of pod,
// without the resource's domain. It also asserts that each container's requests equal its limits.
func listExtendedResources(t *testing.T, pod *v1.Pod) []string {
	var resources []string
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		assert.Equal(t, container.Resources.Limits, container.Resources.Requests)
		for name, quantity := range container.Resources.Limits {
			if _, shortName, isExtended := strings.Cut(string(name), "/"); isExtended {
				resources = append(resources, fmt.Sprintf("%s %s=%d", container.Name, shortName, quantity.Value()))
			}
		}
	}
	return resources
}

// formatRequiredTerms returns each required node affinity term as "<key> <operator> <values> & ...".
func formatRequiredTerms(pod *v1.Pod) []string {
	selector := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if selector == nil {
		return nil
	}
	var terms []string
	for _, term := range selector.NodeSelectorTerms {
		var requirements []string
		for _, requirement := range slices.Concat(term.MatchFields, term.MatchExpressions) {
			key := strings.TrimPrefix(requirement.Key, apis.Prefix)
			formatted := fmt.Sprintf("%s %s %s", key, requirement.Operator, strings.Join(requirement.Values, ","))
			requirements = append(requirements, strings.TrimSpace(formatted))
		}
		terms = append(terms, strings.Join(requirements, " & "))
	}
	return terms
}

func newInRequirements(key string, values ...string) []v1.NodeSelectorRequirement {
	return []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}}
}

// setUserConstraints sets a toleration, pod anti-affinity and node affinity, which the policies must preserve.
func setUserConstraints(pod *v1.Pod) {
	pod.Spec.Tolerations = []v1.Toleration{{Key: "pool", Operator: v1.TolerationOpExists}}
	pod.Spec.Affinity = &v1.Affinity{
		PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{
				TopologyKey:   "zone",
				LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}},
			}},
		},
		NodeAffinity: &v1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
				Weight:     7,
				Preference: v1.NodeSelectorTerm{MatchExpressions: newInRequirements("disk", "ssd")},
			}},
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
				NodeSelectorTerms: []v1.NodeSelectorTerm{
					{MatchExpressions: newInRequirements("zone", "a", "b")},
					{MatchFields: newInRequirements("metadata.name", "n1")},
				},
			},
		},
	}
}

type mutationCase struct {
	// name is also the name of the pod.
	name    string
	options []Option
	// expectedResources has the format of listExtendedResources, and expectedTerms that of formatRequiredTerms.
	expectedResources []string
	expectedTerms     []string
}

func listMutationCases() []mutationCase {
	return []mutationCase{
		{
			name:              "no-annotations",
			options:           []Option{WithGPUs(2)},
			expectedResources: []string{"main vgpu-number=2", "main whole-gpus=2"},
		},
		{
			name: "memory-limit-implies-one-gpu",
			options: []Option{
				WithLimit(apis.ResourceVGPUMemory, "10000"),
				WithPodMutation(func(pod *v1.Pod) { pod.Spec.SchedulerName = "vgpu-scheduler" }),
			},
			expectedResources: []string{"main vgpu-number=1", "main vgpu-memory=10000"},
			expectedTerms:     []string{"nvidia.com/gpu.memory Gt 9999"},
		},
		{
			name: "gpu-isolation-requests-whole-gpu",
			options: []Option{
				WithLimit(apis.ResourceVGPUMemory, "1"),
				WithAnnotation(apis.AnnotationIsolation, "GPU"),
			},
			expectedResources: []string{"main vgpu-number=1", "main vgpu-memory=1", "main whole-gpus=1"},
			expectedTerms:     []string{"nvidia.com/gpu.memory Gt 0"},
		},
		{
			name:              "nvidia-gpu-adds-vgpu-number",
			options:           []Option{WithLimit(apis.ResourceGPU, "3")},
			expectedResources: []string{"main gpu=3", "main vgpu-number=3", "main whole-gpus=3"},
		},
		{
			name: "topology-resources-on-largest-container",
			options: []Option{
				WithTopologyMode(" Link-Strict\n"),
				WithAnnotation(apis.AnnotationNIC, "near-strict"),
				WithGPUs(1),
				WithContainer("no-gpu"),
				WithSidecar("sidecar"), WithGPUs(1),
				WithInitContainer("init"), WithGPUs(4),
			},
			expectedResources: []string{
				"main vgpu-number=1", "main whole-gpus=1",
				"sidecar vgpu-number=1", "sidecar whole-gpus=1",
				"init vgpu-number=4", "init whole-gpus=4", "init nvlink-gpus=4", "init rdma-gpus=4",
			},
			expectedTerms: []string{"nvlink-size Gt 3"},
		},
		{
			name: "forged-fields-are-overwritten",
			options: []Option{
				WithTopologyMode("numa-strict"),
				WithGPUs(2), WithLimit(apis.ResourceNUMAGPUs, "1"), WithLimit(apis.ResourceRDMAGPUs, "5"),
				WithContainer("no-gpu"), WithLimit(apis.ResourceWholeGPUs, "8"),
				WithAnnotation("required-plugins.noderesource.dev", "[]"),
				WithAnnotation(containerPluginsAnnotation, "[]"),
				WithAnnotation(apis.AnnotationRequiredPlugins, "[]"),
				WithPodMutation(func(pod *v1.Pod) { pod.Labels[tenantLabel] = "other" }),
			},
			expectedResources: []string{"main vgpu-number=2", "main whole-gpus=2", "main numa-gpus=2"},
			expectedTerms:     []string{"numa-size Gt 1"},
		},
		{
			name: "user-terms-are-repeated-per-included-type",
			options: []Option{
				WithGPUs(1),
				WithPodMutation(setUserConstraints),
				WithAnnotation(apis.AnnotationIncludeTypes, " h100,, RTX A6000 "),
				WithAnnotation(apis.AnnotationExcludeTypes, "PCIe"),
				WithAnnotation(apis.AnnotationIsolation, "node"),
			},
			expectedResources: []string{"main vgpu-number=1", "main whole-gpus=1"},
			expectedTerms: []string{
				"zone In a,b & type.pcie NotIn all & type.h100 Exists",
				"zone In a,b & type.pcie NotIn all & type.rtx-a6000 Exists",
				"metadata.name In n1 & type.pcie NotIn all & type.h100 Exists",
				"metadata.name In n1 & type.pcie NotIn all & type.rtx-a6000 Exists",
			},
		},
		{
			name: "filter-entries-are-sanitized",
			options: []Option{
				WithGPUs(1),
				WithAnnotation(apis.AnnotationIncludeUUIDs, "GPU-"+strings.ToUpper(firstUUID)+`, "}]) + '$()`),
				WithAnnotation(apis.AnnotationExcludeTypes, `"}]) + '$(x)`),
				WithAnnotation(apis.AnnotationExcludeUUIDs, "gpu-"+secondUUID),
			},
			expectedResources: []string{"main vgpu-number=1", "main whole-gpus=1"},
			expectedTerms: []string{
				"type.x NotIn all & uuid." + secondUUID + " NotIn all & uuid." + firstUUID + " Exists",
			},
		},
	}
}

func TestCreateAddsResourcesAndAffinityToGPUPod(t *testing.T) {
	expectedToleration := v1.Toleration{
		Key:      "nvidia.com/gpu",
		Operator: v1.TolerationOpExists,
		Effect:   v1.TaintEffectNoSchedule,
	}
	for _, testCase := range listMutationCases() {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := suite.NewFixture(t)
			pod := fixture.CreatePod(testCase.name, testCase.options...)
			assert.ElementsMatch(t, testCase.expectedResources, listExtendedResources(t, pod))
			assert.Equal(t, testCase.expectedTerms, formatRequiredTerms(pod))
			assert.Equal(t, v1.DefaultSchedulerName, pod.Spec.SchedulerName)
			assert.Equal(t, fixture.Namespace, pod.Labels[tenantLabel])
			assert.Contains(t, pod.Spec.Tolerations, expectedToleration)
			assert.True(t, podinfo.RequiresPlugin(pod.Annotations))
			for key, value := range pod.Annotations {
				if strings.HasPrefix(key, "required-plugins") {
					assert.JSONEq(t, `["gpu-affinity", "gpu-affinity-guard"]`, value)
				}
			}

			podCopy := &v1.Pod{Name: "copy", Labels: pod.Labels, Annotations: pod.Annotations, Spec: pod.Spec}
			podCopy, err := fixture.Pods().Create(t.Context(), podCopy, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, pod.Spec, podCopy.Spec, "the mutation must be idempotent")
		})
	}
}

func TestCreateEncodesFitLevelInPreferredWeights(t *testing.T) {
	for _, testCase := range []struct {
		nodePolicy string
		// expectedScores is the sum of the matching weights, indexed by the node's fit level.
		expectedScores []int32
	}{
		{"binpack", []int32{0, 14, 28, 42, 56, 70, 84, 98}},
		{"spread", []int32{0, 98, 84, 70, 56, 42, 28, 14}},
	} {
		t.Run(testCase.nodePolicy, func(t *testing.T) {
			pod := suite.NewFixture(t).CreatePod(testCase.nodePolicy,
				WithGPUs(4),
				WithAnnotation(apis.AnnotationNodePolicy, testCase.nodePolicy),
				WithPodMutation(setUserConstraints),
			)
			terms := pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
			assert.EqualValues(t, 7, terms[0].Weight, "the user's preferred term must be preserved")
			actualScores := make([]int32, 8)
			for _, term := range terms[1:] {
				requirement := term.Preference.MatchExpressions[0]
				assert.Equal(t, apis.LabelFitPrefix+"4", requirement.Key)
				for _, level := range requirement.Values {
					actualScores[level[0]-'0'] += term.Weight
				}
			}
			assert.Equal(t, testCase.expectedScores, actualScores)
		})
	}
}

func TestCreateDoesNotMutateOrRejectPodWithoutGPUs(t *testing.T) {
	clearResources := func(container *v1.Container) { container.Resources = v1.ResourceRequirements{} }
	for _, testCase := range []struct {
		name    string
		options []Option
	}{
		{"no-resources", []Option{WithContainerMutation(clearResources)}},
		{"misspelled-annotations", []Option{
			WithTopologyMode("nvlnk"), WithAnnotation(apis.Prefix+"nick", "x"), WithInitContainer("init"),
		}},
		{"zero-gpus", []Option{WithTopologyMode("nvlnk"), WithGPUs(0), WithLimit(apis.ResourceVGPUMemory, "5")}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			pod := suite.NewFixture(t).CreatePod(testCase.name, testCase.options...)
			assert.Nil(t, pod.Spec.Affinity)
			assert.Empty(t, pod.Labels)
			assert.False(t, podinfo.RequiresPlugin(pod.Annotations))
		})
	}
}

func TestApplyIsIdempotent(t *testing.T) {
	applyModes := []struct {
		name  string
		flags []string
	}{
		{"client-side", []string{"--server-side=false"}},
		{"server-side-forced", []string{"--server-side", "--force-conflicts"}},
		{"server-side", []string{"--server-side"}},
	}
	for _, testCase := range listMutationCases() {
		for _, mode := range applyModes {
			t.Run(testCase.name+"/"+mode.name, func(t *testing.T) {
				fixture := suite.NewFixture(t)
				manifest := encodePodManifest(t, NewPod(testCase.name, testCase.options...))
				args := append([]string{"apply", "-f-", "-o", "jsonpath={.spec}{.metadata.labels}"}, mode.flags...)
				expected := fixture.RunKubectl(manifest, args...)
				actual := fixture.RunKubectl(manifest, args...)
				assert.Equal(t, expected, actual)
			})
		}
	}
}

func TestUpdateRestoresMetadataAndRejectsAffinityChange(t *testing.T) {
	fixture := suite.NewFixture(t)
	fixture.CreatePod("p", WithGPUs(1), WithPodMutation(setUserConstraints))
	fixture.RunKubectl("", "annotate", "pod", "p",
		apis.AnnotationRequiredPlugins+"-",
		containerPluginsAnnotation+"=[]",
		apis.AnnotationTopologyMode+"=numa-strict",
		"unrelated=preserved",
	)
	fixture.RunKubectl("", "label", "pod", "p", tenantLabel+"-")

	pod, err := fixture.Pods().Get(t.Context(), "p", metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, podinfo.RequiresPlugin(pod.Annotations))
	assert.Equal(t, pod.Annotations[apis.AnnotationRequiredPlugins], pod.Annotations[containerPluginsAnnotation])
	assert.Equal(t, "preserved", pod.Annotations["unrelated"])
	assert.Equal(t, fixture.Namespace, pod.Labels[tenantLabel])

	selector := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	selector.NodeSelectorTerms[0].MatchExpressions = newInRequirements("zone", "c")
	_, err = fixture.Pods().Update(t.Context(), pod, metav1.UpdateOptions{})
	assert.ErrorContains(t, err, "may not change fields")
}
