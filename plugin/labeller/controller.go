// Package labeller publishes a node's GPU capacity and topology to the default scheduler.
//
// Extended resources are hard limits: the scheduler subtracts each pod's requests when it binds the pod, which
// prevents overcommit. Labels either describe the hardware, and pods may require them, or are the fit-<n> labels,
// which change with each allocation and are only for preferred node affinity.
//
// A restarted kubelet admits its running pods again. It kills a pod whose requests exceed the allocatable quantity,
// or whose required node affinity no longer matches. This package never publishes a state that causes either.
package labeller

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
)

// newPatchBackoff returns the delays between retries of a failed patch: from 0.5s to 3s, each increased by
// up to 50%, so that the agents of a cluster do not retry simultaneously after an API server outage.
func newPatchBackoff() wait.Backoff {
	return wait.Backoff{Duration: time.Second / 2, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 3 * time.Second}
}

// nodeKey is the only item of the work queue, because a Controller manages one Node.
type nodeKey struct{}

// Controller reconciles one Node object with the state of an allocation.Manager.
type Controller struct {
	nodes   corev1.NodeInterface
	options Options
	builder nodeStateBuilder
	manager atomic.Pointer[allocation.Manager]
	queue   workqueue.TypedDelayingInterface[nodeKey]
	// lastUnavailableReason is the last value passed to Options.OnAvailabilityChange.
	lastUnavailableReason string
	// readvertiseAfter is the end of each resource's last resourceRemovalPeriod.
	readvertiseAfter map[v1.ResourceName]time.Time
	// hasUnpublishedOutage is true from RecordAPIOutage until the cooldown is stored on the Node.
	hasUnpublishedOutage atomic.Bool

	// mu guards node, the latest known version of the Node.
	mu   sync.Mutex
	node *v1.Node
}

// Options configure a Controller.
type Options struct {
	// ServeNvidiaGPU also advertises nvidia.com/gpu.
	ServeNvidiaGPU bool
	// PublishTopology publishes the GPU-to-GPU links as a node annotation.
	PublishTopology bool
	// GetReadiness returns why the node must not advertise GPUs, or nil. While isKnown is false,
	// the Node is not patched. If GetReadiness is nil, the node is always ready.
	GetReadiness func() (isKnown bool, failure error)
	// OnAvailabilityChange, if set, is called when the node's unavailable reason
	// changes. An empty reason means that the node advertises its GPUs again.
	OnAvailabilityChange func(unavailableReason string)
}

// New returns a Controller that patches nothing until SetNode has been called.
func New(nodes corev1.NodeInterface, options Options) *Controller {
	return &Controller{
		nodes:            nodes,
		options:          options,
		builder:          nodeStateBuilder{options: options},
		queue:            workqueue.NewTypedDelayingQueue[nodeKey](),
		readvertiseAfter: map[v1.ResourceName]time.Time{},
	}
}

// SetManager makes the controller publish the state of manager, now and after each change.
func (c *Controller) SetManager(manager *allocation.Manager) {
	c.manager.Store(manager)
	manager.AddChangeListener(c.EnqueueNode)
}

// SetNode caches node and schedules a reconciliation. It ignores a resourceVersion that is not newer than the cached
// one, because the informer can deliver a version that precedes the response to the controller's last patch.
func (c *Controller) SetNode(node *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.node != nil && c.node.UID == node.UID {
		order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, c.node.ResourceVersion)
		if err == nil && order <= 0 {
			return
		}
	}
	c.node = node
	c.EnqueueNode()
}

func (c *Controller) getNode() *v1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.node
}

// EnqueueNode schedules a reconciliation. It never blocks.
func (c *Controller) EnqueueNode() { c.queue.Add(nodeKey{}) }

// RecordAPIOutage records that the API server is unreachable. The next successful patch removes
// the resources that depend on the node's pods for a cooldown period of one minute.
func (c *Controller) RecordAPIOutage() {
	c.hasUnpublishedOutage.Store(true)
	c.EnqueueNode()
}

// Run reconciles the Node after each EnqueueNode until ctx is canceled.
func (c *Controller) Run(ctx context.Context) {
	context.AfterFunc(ctx, c.Close)
	backoff := newPatchBackoff()
	for {
		key, isShutDown := c.queue.Get()
		if isShutDown || ctx.Err() != nil {
			return
		}
		if err := c.Reconcile(ctx); err == nil {
			backoff = newPatchBackoff()
		} else if ctx.Err() == nil {
			retryDelay := backoff.Step()
			logrus.WithError(err).WithField("retryDelay", retryDelay).Warn("failed to reconcile the node")
			c.queue.AddAfter(key, retryDelay)
		}
		c.queue.Done(key)
	}
}

// Close stops the work queue. Run calls it when its context is canceled.
func (c *Controller) Close() { c.queue.ShutDown() }

// Reconcile builds the desired state and publishes it. It must not be called concurrently with Run.
func (c *Controller) Reconcile(ctx context.Context) error {
	isKnown, failure := c.getReadiness()
	manager := c.manager.Load()
	var desired nodepatch.DesiredNodeState
	switch {
	case isKnown && manager != nil:
		desired = c.builder.buildDesiredState(manager.GetSnapshot(), failure)
	case isKnown && failure != nil:
		desired = nodepatch.NewUnavailableState(failure)
	default:
		return nil
	}
	c.notifyAvailabilityChange(desired.State.UnavailableReason)
	return c.Publish(ctx, desired)
}

func (c *Controller) getReadiness() (isKnown bool, failure error) {
	if c.options.GetReadiness == nil {
		return true, nil
	}
	return c.options.GetReadiness()
}

func (c *Controller) notifyAvailabilityChange(unavailableReason string) {
	if unavailableReason == c.lastUnavailableReason || c.options.OnAvailabilityChange == nil {
		return
	}
	c.lastUnavailableReason = unavailableReason
	c.options.OnAvailabilityChange(unavailableReason)
}
