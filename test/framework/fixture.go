package framework

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// waitTimeout limits each call of WaitUntil, before the timeout multiplier is applied.
const waitTimeout = 2 * time.Minute

// Fixture binds one test to a namespace of the suite's cluster. Its methods report failures to that test.
type Fixture struct {
	*testing.T
	*Suite
	Namespace string
}

// NewFixture installs the chart with values added to the suite's, waits for the agents and creates a namespace.
func (s *Suite) NewFixture(t *testing.T, values ...string) *Fixture {
	if s.Cluster == nil {
		t.Skip("the test cluster requires root")
	}
	fixture := &Fixture{T: t, Suite: s}
	fixture.SetChartValues(values...)
	fixture.WaitUntil("the agents are available", s.CheckAgentsAvailable)
	return fixture.NewNamespace()
}

// RunSubtest runs test as a subtest, with a Fixture that is bound to the subtest and uses the same namespace.
// Pods that the subtest creates remain until the parent test ends.
func (f *Fixture) RunSubtest(name string, test func(t *testing.T, fixture *Fixture)) {
	f.Helper()
	f.T.Run(name, func(t *testing.T) {
		test(t, &Fixture{T: t, Suite: f.Suite, Namespace: f.Namespace})
	})
}

// SetChartValues upgrades the release to the suite's values plus values, unless these are already installed.
func (f *Fixture) SetChartValues(values ...string) {
	allValues := slices.Concat(f.baseValues, values)
	if slices.Equal(allValues, f.installedValues) {
		return
	}
	require.NoError(f, f.InstallChart(allValues...))
	f.installedValues = allValues
}

// InvalidateChartValues makes the next test reinstall the chart. A test that runs Helm directly must call it.
func (f *Fixture) InvalidateChartValues() { f.installedValues = nil }

// NewNamespace creates a namespace and returns a Fixture for the same test in that namespace.
func (f *Fixture) NewNamespace() *Fixture {
	prefix := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(f.Name()), "")
	namespace := &v1.Namespace{GenerateName: fmt.Sprintf("%.30s-", prefix)}
	namespace, err := f.Client.CoreV1().Namespaces().Create(f.Context(), namespace, metav1.CreateOptions{})
	require.NoError(f, err)
	fixture := &Fixture{T: f.T, Suite: f.Suite, Namespace: namespace.Name}
	// A cluster without nodes runs no pods, and has no controller manager to create the ServiceAccount.
	if len(f.Nodes) == 0 {
		return fixture
	}
	f.Cleanup(fixture.tearDown)
	f.WaitUntil("the default ServiceAccount exists", func(ctx context.Context) error {
		_, err := f.Client.CoreV1().ServiceAccounts(namespace.Name).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return fixture
}

func (f *Fixture) tearDown() {
	if f.Failed() {
		f.logDiagnostics()
	}
	f.DeleteWorkloads()
}

func (f *Fixture) logDiagnostics() {
	podsAndEvents, _ := f.TryKubectl("", "get", "pods,events", "-o", "wide")
	status, _ := cluster.RunCommand("", "gpu-affinity", "status")
	f.Log(podsAndEvents, status)
	for _, node := range f.Nodes {
		f.Log(node.ReadAgentLog())
	}
}

// DeleteWorkloads deletes the namespace's Deployments, ReplicaSets, Jobs and pods, and waits until no pod remains.
func (f *Fixture) DeleteWorkloads() {
	f.RunKubectl("", "delete", "deployments,replicasets,jobs", "--all", "--wait=false")
	f.WaitUntil("all pods are deleted", func(ctx context.Context) error {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}
		if err := f.Pods().DeleteCollection(ctx, options, metav1.ListOptions{}); err != nil {
			return err
		}
		pods, err := f.Pods().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		return CheckCondition(len(pods.Items) == 0, "%d pods remain", len(pods.Items))
	})
}

// WaitUntil polls check until it returns nil. On timeout, it fails the test with description and the last error.
func (f *Fixture) WaitUntil(description string, check func(context.Context) error) {
	f.Helper()
	timeout := waitTimeout * time.Duration(cluster.GetTimeoutMultiplier())
	require.NoError(f, f.Cluster.WaitUntil(timeout, check), "timed out waiting until %s", description)
}

// CheckCondition returns nil if condition is true, and the formatted error otherwise.
func CheckCondition(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// TryKubectl runs kubectl in the test's namespace and returns its standard output.
func (f *Fixture) TryKubectl(stdin string, args ...string) (string, error) {
	return cluster.RunCommand(stdin, append([]string{"kubectl", "-n", f.Namespace}, args...)...)
}

// RunKubectl is like TryKubectl, but fails the test on an error.
func (f *Fixture) RunKubectl(stdin string, args ...string) string {
	f.Helper()
	output, err := f.TryKubectl(stdin, args...)
	require.NoError(f, err)
	return output
}
