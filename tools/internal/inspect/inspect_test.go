package inspect_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/labeller"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/tools/internal/inspect"
)

// newFakeCluster returns a client for a cluster with extraObjects and two nodes: gpuNode with its pods,
// as the labeller publishes it, and the node "plain", which has no agent.
func newFakeCluster(t *testing.T, gpuNode *allocationtest.Node, extraObjects ...runtime.Object) *fake.Clientset {
	t.Helper()
	node := &v1.Node{Name: podinfotest.NodeName}
	objects := append([]runtime.Object{node, &v1.Node{Name: "plain"}}, extraObjects...)
	for _, pod := range gpuNode.Pods {
		objects = append(objects, pod.Pod)
	}
	client := fake.NewClientset(objects...)
	nodeLabeller := labeller.New(client.CoreV1().Nodes(), labeller.Options{})
	nodeLabeller.SetManager(gpuNode.Manager)
	nodeLabeller.SetNode(node)
	require.NoError(t, nodeLabeller.Reconcile(t.Context()))
	return client
}

// newFragmentedNode returns a node with one free GPU on each of its two NUMA nodes.
// The pod default/a uses GPU 0, and other/b uses GPU 2.
func newFragmentedNode(t *testing.T) *allocationtest.Node {
	t.Helper()
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	node.RunPodOnGPUs("a", 0)
	node.RunPod(node.RestrictToGPUs(podinfotest.NewGPUPod("b", 1).WithNamespace("other"), 2))
	return node
}

func explainPod(t *testing.T, client *fake.Clientset, name string) inspect.Explanation {
	t.Helper()
	explanation, err := inspect.ExplainPod(t.Context(), client.CoreV1(), "default", name)
	require.NoError(t, err)
	return explanation
}

func TestListNodeStatusesFiltersByAgentAndNamespace(t *testing.T) {
	client := newFakeCluster(t, newFragmentedNode(t)).CoreV1()
	statuses, err := inspect.ListNodeStatuses(t.Context(), client, nil, "other")
	require.NoError(t, err)
	require.Len(t, statuses, 1)
	assert.Equal(t, "Tesla-T4", statuses[0].Product)
	assert.Equal(t, apis.FreeGroups{GPUs: 2, NUMA: 1}, statuses[0].Free)
	expected := []apis.ContainerAssignment{{Pod: "other/b", Container: "main", GPUs: []int{2}, Links: "NUMA 1"}}
	assert.Equal(t, expected, statuses[0].Assignments)

	_, err = inspect.ListNodeStatuses(t.Context(), client, []string{"plain"}, "")
	assert.ErrorContains(t, err, `no node "plain" with a gpu-affinity agent`)
}

func TestExplainPodBound(t *testing.T) {
	node := newFragmentedNode(t)
	node.AddPods(
		podinfotest.NewGPUPod("waiting", 2).WithTopologyMode("numa-strict"),
		podinfotest.New("plain").WithContainer("main"),
	)
	client := newFakeCluster(t, node)

	assignments := explainPod(t, client, "a").Assignments
	require.Len(t, assignments, 1)
	assert.Equal(t, []int{0}, assignments[0].GPUs)
	assert.Contains(t, explainPod(t, client, "waiting").Reason, "NUMA")
	assert.Contains(t, explainPod(t, client, "plain").Reason, "requests no GPU")
}

func TestExplainPodUnscheduled(t *testing.T) {
	nvlinkRequirement := v1.NodeSelectorRequirement{
		Key:      apis.Prefix + "nvlink",
		Operator: v1.NodeSelectorOpIn,
		Values:   []string{"true"},
	}
	nvlinkPod := podinfotest.NewGPUPod("pending", 1)
	nvlinkPod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
			NodeSelectorTerms: []v1.NodeSelectorTerm{
				{MatchExpressions: []v1.NodeSelectorRequirement{nvlinkRequirement}},
			},
		},
	}}
	testCases := []struct {
		name           string
		pod            podinfotest.Pod
		expectedReason string
	}{
		{
			name:           "insufficient GPUs",
			pod:            podinfotest.NewGPUPod("pending", 3),
			expectedReason: "has 2 of nvidia.com/vgpu-number left, and the pod needs 3",
		},
		{
			name:           "insufficient topology resource",
			pod:            podinfotest.NewGPUPod("pending", 2, podinfotest.NewLimit(apis.ResourceNUMAGPUs, 2)),
			expectedReason: "has at most 1 free GPUs on one NUMA node, and the pod needs 2",
		},
		{
			name:           "node selector mismatch",
			pod:            podinfotest.NewGPUPod("pending", 1).WithNodeSelector("nvidia.com/gpu.family", "hopper"),
			expectedReason: "has nvidia.com/gpu.family=turing, and the pod needs hopper",
		},
		{
			name:           "node affinity mismatch",
			pod:            nvlinkPod,
			expectedReason: "has gpu-affinity.nri.io/nvlink=false, and the pod needs In true",
		},
		{
			name:           "node isolation conflict",
			pod:            podinfotest.NewGPUPod("pending", 1).WithAnnotation(apis.AnnotationIsolation, "node"),
			expectedReason: "has GPU pods of another namespace, and one of the pods requests isolation:",
		},
		{
			name:           "ResourceClaim on a node without DRA",
			pod:            podinfotest.New("pending").WithClaimContainer("main", "c", ""),
			expectedReason: "advertises its GPUs only through api: resources",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			client := newFakeCluster(t, newFragmentedNode(t), testCase.pod.WithNodeName("").Pod)
			results := explainPod(t, client, "pending").Nodes
			require.Len(t, results, 2)
			require.Len(t, results[0].Reasons, 1)
			assert.Contains(t, results[0].Reasons[0], testCase.expectedReason)
			expected := inspect.NodeFilterResult{Node: "plain", Reasons: []string{"has no gpu-affinity agent"}}
			assert.Equal(t, expected, results[1])
		})
	}
}

func TestExplainPodWithoutPermissionToReadNodes(t *testing.T) {
	event := &v1.Event{Namespace: "default", Name: "event", Message: "container main: GPUs 0"}
	client := newFakeCluster(t, newFragmentedNode(t), event)
	client.PrependReactor("*", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(v1.Resource("nodes"), "", io.EOF)
	})
	assert.Equal(t, []string{"container main: GPUs 0"}, explainPod(t, client, "a").EventMessages)
}

func TestCleanNodes(t *testing.T) {
	agentPod := podinfotest.New("agent").WithContainer("main")
	agentPod.Labels = map[string]string{"app.kubernetes.io/name": apis.PluginName}
	selectorPod := podinfotest.New("selector").WithContainer("main").WithNodeSelector("nvidia.com/gpu.family", "turing")
	testCases := []struct {
		name     string
		pod      podinfotest.Pod
		expected inspect.CleanupResult
	}{
		{
			name:     "blocked by a GPU pod",
			pod:      podinfotest.NewGPUPod("gpu", 1),
			expected: inspect.CleanupResult{BlockingPods: []string{"default/gpu"}},
		},
		{
			name:     "blocked by a pod that selects a managed label",
			pod:      selectorPod,
			expected: inspect.CleanupResult{BlockingPods: []string{"default/selector"}},
		},
		{
			name:     "blocked by an agent",
			pod:      agentPod,
			expected: inspect.CleanupResult{BlockingPods: []string{"default/agent (an agent)"}},
		},
		{
			name:     "not blocked by a terminated GPU pod",
			pod:      podinfotest.NewGPUPod("succeeded", 1).WithPhase(v1.PodSucceeded),
			expected: inspect.CleanupResult{CleanedNodes: []string{podinfotest.NodeName}},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			client := newFakeCluster(t, allocationtest.New(t, "t4-4", allocation.Config{}), testCase.pod.Pod).CoreV1()
			actual, err := inspect.CleanNodes(t.Context(), client)
			require.NoError(t, err)
			assert.Equal(t, testCase.expected, actual)

			// The GPU node keeps its state annotation only if a pod blocked the cleanup.
			statuses, err := inspect.ListNodeStatuses(t.Context(), client, nil, "")
			require.NoError(t, err)
			assert.Len(t, statuses, len(testCase.expected.BlockingPods))
		})
	}
}
