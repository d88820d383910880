package node

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// newAgentClient returns a client that authenticates with a ServiceAccount token bound to the agent's pod.
func (f nodeFixture) newAgentClient() *kubernetes.Clientset {
	agentPod := f.WaitForAgentPod(f.node)
	token := f.RunKubectl("", "-n", cluster.Namespace, "create", "token", cluster.Release,
		"--bound-object-kind=Pod", "--bound-object-name="+agentPod.Name)
	config := rest.CopyConfig(f.Config)
	config.BearerToken = strings.TrimSpace(token)
	return kubernetes.NewForConfigOrDie(config)
}

func TestAgentTokenIsRestrictedToOwnNode(t *testing.T) {
	const (
		otherNodeName  = "other"
		fitLabel       = apis.LabelFitPrefix + "9"
		otherNodeError = "only its own node"
	)
	fixture := setUpTest(t)
	// The Node has no kubernetes.io/os label, so the DaemonSet creates no agent pod for it.
	fixture.RunKubectl("{apiVersion: v1, kind: Node, metadata: {name: "+otherNodeName+"}}", "create", "-f", "-")
	defer fixture.RunKubectl("", "delete", "node", otherNodeName)
	fixture.CreatePod("remote", WithNodeName(otherNodeName))
	defer fixture.RunKubectl("", "delete", "pod", "remote", "--force")
	fixture.CreatePod("local", WithNodeName(nodeName))
	client := fixture.newAgentClient()
	ctx := t.Context()
	dryRun := []string{metav1.DryRunAll}

	patchLabel := func(name, key string, subresources ...string) error {
		patch := []byte(`{"metadata":{"labels":{"` + key + `":"7"}}}`)
		options := metav1.PatchOptions{DryRun: dryRun}
		_, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, options, subresources...)
		return err
	}
	assert.NoError(t, patchLabel(nodeName, fitLabel, "status"))
	assert.ErrorContains(t, patchLabel(otherNodeName, fitLabel, "status"), otherNodeError)
	assert.ErrorContains(t, patchLabel(nodeName, "pool", "status"), "only GPU labels")
	assert.ErrorContains(t, patchLabel(nodeName, fitLabel), `cannot patch resource "nodes"`)

	deletePod := func(name string) error {
		return client.CoreV1().Pods(fixture.Namespace).Delete(ctx, name, metav1.DeleteOptions{DryRun: dryRun})
	}
	assert.NoError(t, deletePod("local"))
	assert.ErrorContains(t, deletePod("remote"), otherNodeError)

	createSlice := func(sliceNodeName, driverName string) error {
		slice := &resourceapi.ResourceSlice{
			Name: "slice",
			Spec: resourceapi.ResourceSliceSpec{
				NodeName: &sliceNodeName,
				Driver:   driverName,
				Pool:     resourceapi.ResourcePool{Name: sliceNodeName, ResourceSliceCount: 1},
			},
		}
		_, err := client.ResourceV1().ResourceSlices().Create(ctx, slice, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	assert.NoError(t, createSlice(nodeName, apis.DriverName))
	assert.ErrorContains(t, createSlice(otherNodeName, apis.DriverName), otherNodeError)
	assert.ErrorContains(t, createSlice(nodeName, "gpu.nvidia.com"), "only its own driver")
}
