package rescheduler_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/plugin/rescheduler"
)

// protectedPodName is the pod whose deletion the fake API server rejects.
const protectedPodName = "protected"

type fixture struct {
	node       *allocationtest.Node
	controller *rescheduler.Controller
	recorder   *record.FakeRecorder
	// deleteRequests lists every delete request, including those that failed.
	deleteRequests []clienttesting.DeleteAction
}

// newFixture returns a Controller for a node whose GPUs are all allocated to a running pod.
func newFixture(t *testing.T) *fixture {
	client := fake.NewClientset()
	recorder := record.NewFakeRecorder(100)
	fixture := &fixture{
		node:       allocationtest.New(t, "t4-4", allocation.Config{}),
		controller: &rescheduler.Controller{Pods: client.CoreV1(), Events: recorder},
		recorder:   recorder,
	}
	client.PrependReactor("delete", "pods", fixture.handleDelete)
	fixture.node.RunPod(newReplicaSetPod("running", 4))
	return fixture
}

func newReplicaSetPod(name string, gpuCount int) podinfotest.Pod {
	return podinfotest.NewGPUPod(name, gpuCount).WithController("apps/v1", "ReplicaSet")
}

func (f *fixture) handleDelete(action clienttesting.Action) (bool, runtime.Object, error) {
	request := action.(clienttesting.DeleteAction)
	f.deleteRequests = append(f.deleteRequests, request)
	if request.GetName() == protectedPodName {
		return true, nil, errors.New("denied by a webhook")
	}
	return true, nil, nil
}

// reconcileAt calls Reconcile once for each timestamp.
func (f *fixture) reconcileAt(unixSeconds ...int64) {
	for _, seconds := range unixSeconds {
		f.controller.Reconcile(context.Background(), f.node.GetSnapshot(), time.Unix(seconds, 0))
	}
}

func (f *fixture) listDeleteRequestNames() []string {
	var podNames []string
	for _, request := range f.deleteRequests {
		podNames = append(podNames, request.GetName())
	}
	return podNames
}

func TestReconcileEmitsOneEventAndDeletesAfterTimeout(t *testing.T) {
	fixture := newFixture(t)
	fixture.node.AddPods(newReplicaSetPod("pending", 1))

	fixture.reconcileAt(0, 30, 59)
	require.Len(t, fixture.recorder.Events, 1)
	assert.Contains(t, <-fixture.recorder.Events, "WaitingForGPUs container main")
	assert.Empty(t, fixture.deleteRequests)

	fixture.reconcileAt(60)
	require.Equal(t, []string{"pending"}, fixture.listDeleteRequestNames())
	expected := &metav1.Preconditions{UID: new(types.UID("pending")), ResourceVersion: new("1")}
	assert.Equal(t, expected, fixture.deleteRequests[0].GetDeleteOptions().Preconditions)
	assert.Contains(t, <-fixture.recorder.Events, "Rescheduling")
}

func TestReconcileKeepsIrreplaceableInvalidAndNominatedPods(t *testing.T) {
	fixture := newFixture(t)
	fixture.node.AddPods(
		podinfotest.NewGPUPod("bare", 1),
		podinfotest.NewGPUPod("job", 1).WithController("batch/v1", "Job"),
		newReplicaSetPod("invalid", 1).WithTopologyMode("typo"),
		newReplicaSetPod("nominated", 1).WithNodeName(""),
	)

	fixture.reconcileAt(0, 1000)
	assert.Empty(t, fixture.deleteRequests)
	assert.Len(t, fixture.recorder.Events, 3)
}

func TestReconcileDeletesNextPodAfterFailedDeletion(t *testing.T) {
	fixture := newFixture(t)
	fixture.node.AddPods(newReplicaSetPod(protectedPodName, 1), newReplicaSetPod("second", 1))

	fixture.reconcileAt(0, 60)
	assert.Equal(t, []string{protectedPodName}, fixture.listDeleteRequestNames(), "one deletion per Reconcile")

	fixture.reconcileAt(65)
	assert.Equal(t, []string{protectedPodName, "second"}, fixture.listDeleteRequestNames())
}

func TestReconcileOnBlockedNodeKeepsExternallyAllocatedPod(t *testing.T) {
	fixture := newFixture(t)
	fixture.node.UpdateConfig(allocation.Config{BlockedReason: errors.New("conflicting allocator")})
	externalPod := podinfotest.New("a-external").
		WithContainer("main", podinfotest.NewLimit(apis.ResourceGPU, 1)).
		WithController("apps/v1", "ReplicaSet")
	fixture.node.AddPods(externalPod, newReplicaSetPod("pending", 1))

	fixture.reconcileAt(0, 60, 65)
	assert.Equal(t, []string{"pending"}, fixture.listDeleteRequestNames())
}
