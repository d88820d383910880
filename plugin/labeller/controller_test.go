package labeller

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// resourceAbsent is what getAllocatable returns for a resource that is not in node.status.allocatable.
const resourceAbsent = -1

// fixture is a Controller that publishes a node with four T4 GPUs to a fake API server.
type fixture struct {
	*allocationtest.Node
	t          *testing.T
	client     *fake.Clientset
	controller *Controller
}

func newFixture(t *testing.T, node v1.Node) *fixture {
	node.Name = podinfotest.NodeName
	client := fake.NewClientset(&node)
	f := &fixture{
		Node:       allocationtest.New(t, "t4-4", allocation.Config{}),
		t:          t,
		client:     client,
		controller: New(client.CoreV1().Nodes(), Options{PublishTopology: true}),
	}
	t.Cleanup(f.controller.Close)
	f.controller.SetManager(f.Manager)
	f.controller.SetNode(&node)
	return f
}

func (f *fixture) getNode() *v1.Node {
	node, err := f.client.CoreV1().Nodes().Get(f.t.Context(), podinfotest.NodeName, metav1.GetOptions{})
	require.NoError(f.t, err)
	return node
}

// reconcileNode runs one reconciliation and returns the stored Node.
func (f *fixture) reconcileNode() *v1.Node {
	require.NoError(f.t, f.controller.Reconcile(f.t.Context()))
	return f.getNode()
}

func (f *fixture) countPatches() int {
	patchCount := 0
	for _, action := range f.client.Actions() {
		if action.GetVerb() == "patch" {
			patchCount++
		}
	}
	return patchCount
}

func getAllocatable(node *v1.Node, name v1.ResourceName) int {
	if quantity, isPresent := node.Status.Allocatable[name]; isPresent {
		return int(quantity.Value())
	}
	return resourceAbsent
}

func TestReconcilePatchesOncePerPodAndNeverWhenIdle(t *testing.T) {
	f := newFixture(t, v1.Node{})
	node := f.reconcileNode()
	assert.Equal(t, 4, getAllocatable(node, apis.ResourceVGPUNumber))
	assert.Equal(t, node.Status.Capacity, node.Status.Allocatable)
	f.reconcileNode()
	assert.Equal(t, 1, f.countPatches())

	pod := podinfotest.NewGPUPod("a", 2)
	f.AddPods(pod)
	f.reconcileNode()
	f.StartContainer(pod, "main")
	f.reconcileNode()
	assert.Equal(t, 2, f.countPatches())
}

func TestReconcileRestoresRemovedMetadataAndZeroedResource(t *testing.T) {
	f := newFixture(t, v1.Node{})
	expected := f.reconcileNode()
	modified := expected.DeepCopy()
	modified.ResourceVersion = ""
	modified.Labels = nil
	modified.Annotations = nil
	modified.Status.Allocatable[apis.ResourceVGPUNumber] = resource.MustParse("0")
	modified, err := f.client.CoreV1().Nodes().Update(t.Context(), modified, metav1.UpdateOptions{})
	require.NoError(t, err)
	f.controller.SetNode(modified)

	actual := f.reconcileNode()
	assert.Equal(t, expected.Labels, actual.Labels)
	assert.Equal(t, expected.Annotations, actual.Annotations)
	assert.Equal(t, 4, getAllocatable(actual, apis.ResourceVGPUNumber))
}

func TestReconcilePreservesLabelsRequiredByBoundPods(t *testing.T) {
	const fit4Label = apis.LabelFitPrefix + "4"
	f := newFixture(t, v1.Node{})
	initialFitLevel := f.reconcileNode().Labels[fit4Label]
	container := f.RunPod(podinfotest.NewGPUPod("a", 4).WithNodeSelector(fit4Label, initialFitLevel))
	f.AddPods(podinfotest.New("no-gpu").WithContainer("main").WithNodeSelector("nvidia.com/gpu.count", "4"))
	f.SetMachine(topology.New("two GPUs removed", f.Machine().GPUs[:2], nil))

	labels := f.reconcileNode().Labels
	assert.Equal(t, initialFitLevel, labels[fit4Label])
	assert.Equal(t, "4", labels["nvidia.com/gpu.count"])
	assert.Equal(t, "0", labels[apis.LabelFitPrefix+"2"], "labels that no pod requires must be updated")

	f.TerminatePod(container)
	assert.NotContains(t, f.reconcileNode().Labels, fit4Label)
}

func TestRunRemovesResourceBeforeDecreasingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, v1.Node{})
		go f.controller.Run(t.Context())
		synctest.Wait()
		f.SetUnhealthyGPUs(0)
		f.controller.EnqueueNode()
		synctest.Wait()
		assert.Equal(t, resourceAbsent, getAllocatable(f.getNode(), apis.ResourceVGPUNumber))
		time.Sleep(time.Minute)
		assert.Equal(t, 3, getAllocatable(f.getNode(), apis.ResourceVGPUNumber))
	})
}

func TestRunReadvertisesResourceAfterEarlierDelayedReconciliation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, v1.Node{})
		go f.controller.Run(t.Context())
		f.controller.RecordAPIOutage()
		// The end of the cooldown is the earlier deadline, so the queue drops the end of the removal period.
		time.Sleep(apiOutageCooldownPeriod - resourceRemovalPeriod/2)
		f.SetUnhealthyGPUs(0)
		time.Sleep(resourceRemovalPeriod - time.Millisecond)
		assert.Equal(t, resourceAbsent, getAllocatable(f.getNode(), apis.ResourceVGPUNumber))
		time.Sleep(2 * time.Millisecond)
		assert.Equal(t, 3, getAllocatable(f.getNode(), apis.ResourceVGPUNumber))
	})
}

func TestAPIOutageCooldownAdvertisesOnlyStaticResourcesAcrossRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, v1.Node{})
		f.reconcileNode()
		f.controller.RecordAPIOutage()
		node := f.reconcileNode()
		assert.Equal(t, 4, getAllocatable(node, apis.ResourceVGPUNumber))
		assert.Equal(t, resourceAbsent, getAllocatable(node, apis.ResourceNUMAGPUs))

		time.Sleep(30 * time.Second)
		restarted := newFixture(t, *node)
		go restarted.controller.Run(t.Context())
		time.Sleep(29 * time.Second)
		assert.Zero(t, restarted.countPatches())
		time.Sleep(2 * time.Second)
		assert.Equal(t, 2, getAllocatable(restarted.getNode(), apis.ResourceNUMAGPUs))
	})
}

func TestRunRetriesFailedPatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, v1.Node{})
		outageEnd := time.Now().Add(5 * time.Second)
		f.client.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			return time.Now().Before(outageEnd), nil, io.EOF
		})
		go f.controller.Run(t.Context())
		time.Sleep(time.Minute)
		assert.Equal(t, 4, getAllocatable(f.getNode(), apis.ResourceVGPUNumber))
	})
}

func TestRunRetriesWithBackoffThatResetsAfterSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const failureCount = 6
		f := newFixture(t, v1.Node{})
		patchTimes := make(chan time.Time, 100)
		patchCount := 0
		f.client.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			patchTimes <- time.Now()
			patchCount++
			return patchCount%(failureCount+1) != 0, nil, io.EOF
		})
		go f.controller.Run(t.Context())
		for _, podName := range []string{"a", "b"} {
			previousTime := <-patchTimes
			for _, baseSeconds := range [failureCount]float64{0.5, 1, 2, 3, 3, 3} {
				patchTime := <-patchTimes
				delaySeconds := patchTime.Sub(previousTime).Seconds()
				assert.Greater(t, delaySeconds, baseSeconds)
				assert.LessOrEqual(t, delaySeconds, 1.5*baseSeconds)
				previousTime = patchTime
			}
			synctest.Wait()
			f.AddPods(podinfotest.NewGPUPod(podName, 1))
		}
	})
}
