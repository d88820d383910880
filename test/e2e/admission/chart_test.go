package admission

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// renderChart runs `helm template` with flags. By default, Helm reports no MutatingAdmissionPolicy API to the chart.
func renderChart(flags ...string) (string, error) {
	chartDirectory := cluster.GetArtifactPath("manifests", "chart")
	command := []string{
		"helm", "template", cluster.Release, chartDirectory, "-n", cluster.Namespace, "--kube-version=1.36.0",
	}
	return cluster.RunCommand("", append(command, flags...)...)
}

func TestChartWithoutMutatingPolicyAPIValidatesValues(t *testing.T) {
	suite.NewFixture(t) // skips the test if the sandbox that provides helm is unavailable
	for _, testCase := range []struct{ name, values, expectedError string }{
		{"resources API", "api=resources", "does not serve MutatingAdmissionPolicy"},
		{"admission waived", "admission.waive=true", ""},
		{"DRA with normalized values", "api=DRA,sharing=false", ""},
		{"unknown api", "api=claims", "use one of resources, dra"},
		{"unknown sharing mode", "admission.waive=true,sharing=yes", "use one of off, trusted, enforced"},
		{"misspelled key", "sharring=trusted", "sharring"},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			manifests, err := renderChart("--set", testCase.values)
			if testCase.expectedError != "" {
				assert.ErrorContains(t, err, testCase.expectedError)
				return
			}
			require.NoError(t, err)
			assert.NotContains(t, manifests, "kind: MutatingAdmissionPolicy")
		})
	}
}

func TestInstallYAMLMatchesRenderedChart(t *testing.T) {
	suite.NewFixture(t) // skips the test if the sandbox that provides helm is unavailable
	expected, err := renderChart("--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy")
	require.NoError(t, err)
	actual, err := os.ReadFile(cluster.GetArtifactPath("manifests", "install.yaml"))
	require.NoError(t, err)
	// The comparison ignores whitespace, because Helm versions differ in the blank lines that they emit.
	isEqual := slices.Equal(strings.Fields(expected), strings.Fields(string(actual)))
	assert.True(t, isEqual, "manifests/install.yaml is out of date: run `make manifests`")
}
