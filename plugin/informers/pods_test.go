package informers

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

// newPodInformer returns a PodInformer that is not started, with a fake API server that stores pod.
func newPodInformer(t *testing.T, pod podinfotest.Pod) *PodInformer {
	return &PodInformer{
		Client:    fake.NewClientset(pod.Pod).CoreV1(),
		NodeName:  podinfotest.NodeName,
		Manager:   allocationtest.New(t, "t4-4", allocation.Config{}).Manager,
		boundPods: cache.NewStore(cache.MetaNamespaceKeyFunc),
	}
}

func TestEventHandlerAfterRelist(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	original := podinfotest.NewGPUPod("a", 4)
	recreated := podinfotest.NewGPUPod("a", 4)
	recreated.UID = "new"
	handler := newEventHandler(node.SetPod, node.RemovePod)

	handler.OnAdd(original.ToPodInfo(), true)
	handler.OnUpdate(original.ToPodInfo(), recreated.ToPodInfo())
	assert.Equal(t, 4, node.GetPodGPUs(recreated).Len())

	handler.OnDelete(cache.DeletedFinalStateUnknown{Obj: recreated.ToPodInfo()})
	assert.Empty(t, node.GetSnapshot().Pods)
}

func TestFetchPodWithDifferentUIDOrNode(t *testing.T) {
	informer := newPodInformer(t, podinfotest.NewGPUPod("a", 1))
	require.ErrorContains(t, informer.FetchPod(t.Context(), "default", "a", "previous-uid"), "replaced")

	informer.NodeName = "other-node"
	require.Error(t, informer.FetchPod(t.Context(), "default", "a", "a"))
	assert.Empty(t, informer.Manager.GetSnapshot().Pods)
}

func TestFetchPodReleasesDeletedPodWithoutInformerEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		informer := newPodInformer(t, podinfotest.NewGPUPod("a", 1))
		require.NoError(t, informer.FetchPod(t.Context(), "default", "a", "a"))
		time.Sleep(informerSyncTimeout * 5 / 2)
		assert.Equal(t, 1, informer.Manager.GetSnapshot().AllocatedGPUs.Len())

		require.NoError(t, informer.Client.Pods("default").Delete(t.Context(), "a", metav1.DeleteOptions{}))
		time.Sleep(informerSyncTimeout)
		assert.Empty(t, informer.Manager.GetSnapshot().Pods)
	})
}
