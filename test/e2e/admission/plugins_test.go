package admission

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// unscopedPluginsAnnotation applies to a pod that does not have apis.AnnotationRequiredPlugins.
const unscopedPluginsAnnotation = "required-plugins.noderesource.dev"

// assertRequiredPlugins asserts that the annotation key of the pod "p" lists the agent's plugins and then otherPlugins.
func assertRequiredPlugins(t *testing.T, fixture *framework.Fixture, key string, otherPlugins ...string) {
	t.Helper()
	pod, err := fixture.Pods().Get(t.Context(), "p", metav1.GetOptions{})
	require.NoError(t, err)
	var actual []string
	require.NoError(t, json.Unmarshal([]byte(pod.Annotations[key]), &actual))
	assert.Equal(t, slices.Concat([]string{"gpu-affinity", "gpu-affinity-guard"}, otherPlugins), actual, key)
}

func TestCreateMergesRequiredPlugins(t *testing.T) {
	for _, testCase := range []struct {
		name, value string
		expected    []string
	}{
		{"JSON", `["10-a", "b.c_d+e"]`, []string{"10-a", "b.c_d+e"}},
		{"YAML block with comments", "---\n# first\n- a # second\n- 'b'\n", []string{"a", "b"}},
		{"duplicates", "[a, gpu-affinity-guard, a]", []string{"a"}},
		{"empty", "", nil},
		{"null", "null", nil},
		{"scalar", "a", []string{"a"}},
		{"unterminated list", `["a`, []string{"a"}},
		{"JSON syntax in a name", `a\"] #`, []string{"a"}},
		{"agent's plugins in a comment", "[] # gpu-affinity, gpu-affinity-guard", nil},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := suite.NewFixture(t)
			fixture.CreatePod("p", WithGPUs(1), WithAnnotation(apis.AnnotationRequiredPlugins, testCase.value))
			assertRequiredPlugins(t, fixture, apis.AnnotationRequiredPlugins, testCase.expected...)
		})
	}
}

func TestApplyKeepsRequiredPluginsOfEveryScope(t *testing.T) {
	for _, testCase := range []struct {
		name        string
		annotations map[string]string
		expected    map[string][]string
	}{
		{
			name:        "pod scope inherits the unscoped key",
			annotations: map[string]string{unscopedPluginsAnnotation: "[a]"},
			expected:    map[string][]string{unscopedPluginsAnnotation: {"a"}, apis.AnnotationRequiredPlugins: {"a"}},
		},
		{
			name:        "pod scope overrides the unscoped key",
			annotations: map[string]string{unscopedPluginsAnnotation: "[a]", apis.AnnotationRequiredPlugins: "[b]"},
			expected:    map[string][]string{unscopedPluginsAnnotation: {"a"}, apis.AnnotationRequiredPlugins: {"b"}},
		},
		{
			name:        "container scope",
			annotations: map[string]string{containerPluginsAnnotation: "[a]"},
			expected:    map[string][]string{containerPluginsAnnotation: {"a"}, apis.AnnotationRequiredPlugins: nil},
		},
	} {
		for _, modeFlag := range []string{"--server-side=false", "--server-side"} {
			t.Run(testCase.name+"/"+modeFlag, func(t *testing.T) {
				fixture := suite.NewFixture(t)
				pod := NewPod("p", WithGPUs(1))
				pod.Annotations = testCase.annotations
				for range 2 {
					fixture.RunKubectl(encodePodManifest(t, pod), "apply", "-f-", modeFlag)
					for key, expected := range testCase.expected {
						assertRequiredPlugins(t, fixture, key, expected...)
					}
				}
			})
		}
	}
}

func TestUpdateOfUnscopedKeyReachesPodScope(t *testing.T) {
	fixture := suite.NewFixture(t)
	fixture.CreatePod("p", WithGPUs(1))
	for _, plugin := range []string{"a", "b"} {
		fixture.RunKubectl("", "annotate", "--overwrite", "pod", "p", unscopedPluginsAnnotation+"=["+plugin+"]")
		assertRequiredPlugins(t, fixture, apis.AnnotationRequiredPlugins, plugin)
	}
}
