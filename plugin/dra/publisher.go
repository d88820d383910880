package dra

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// AllocatorGetter returns the allocator whose healthy GPUs the node advertises through DRA, or nil to advertise none.
// While isKnown is false, the ResourceSlice is not updated.
type AllocatorGetter func() (allocator *gpualloc.Allocator, isKnown bool)

// Publisher reconciles the node's ResourceSlice. Driver.Run runs its loop.
type Publisher struct {
	getAllocator AllocatorGetter
	queue        workqueue.TypedInterface[struct{}]
	isRegistered atomic.Bool

	// Only the run loop accesses these fields.
	hasPublished       bool
	publishedAllocator *gpualloc.Allocator
}

// resourceWriter is the subset of kubeletplugin.Helper that writes ResourceSlices.
type resourceWriter interface {
	PublishResources(ctx context.Context, resources resourceslice.DriverResources) error
}

// NewPublisher returns a Publisher that calls getAllocator in each reconciliation.
func NewPublisher(getAllocator AllocatorGetter) *Publisher {
	return &Publisher{getAllocator: getAllocator, queue: workqueue.NewTyped[struct{}]()}
}

// EnqueueSlice schedules a reconciliation. It never blocks, and may be called before Driver.Run.
func (p *Publisher) EnqueueSlice() { p.queue.Add(struct{}{}) }

// markRegistered records that kubelet has registered the driver, which allows devices to be published.
func (p *Publisher) markRegistered() {
	p.isRegistered.Store(true)
	p.EnqueueSlice()
}

// run reconciles the pool poolName after each EnqueueSlice, until ctx ends or a reconciliation fails.
func (p *Publisher) run(ctx context.Context, writer resourceWriter, poolName string) error {
	context.AfterFunc(ctx, p.queue.ShutDown)
	for {
		key, isShutDown := p.queue.Get()
		if isShutDown || ctx.Err() != nil {
			return nil //nolint:nilerr // cancellation is the normal way to stop
		}
		if err := p.reconcileSlice(ctx, writer, poolName); err != nil {
			return err
		}
		p.queue.Done(key)
	}
}

func (p *Publisher) reconcileSlice(ctx context.Context, writer resourceWriter, poolName string) error {
	allocator, isKnown := p.getAllocator()
	if !isKnown || (p.hasPublished && allocator == p.publishedAllocator) {
		return nil
	}
	// If a pod is scheduled before kubelet has registered the driver, kubelet retries it only after a minute or more.
	if allocator != nil && !p.isRegistered.Load() {
		return nil
	}
	var resources resourceslice.DriverResources
	if allocator != nil && allocator.Machine().HealthyGPUs() != 0 {
		resources.Pools = map[string]resourceslice.Pool{
			poolName: {Slices: []resourceslice.Slice{{Devices: BuildDevices(allocator)}}},
		}
	}
	if err := writer.PublishResources(ctx, resources); err != nil {
		return fmt.Errorf("publishing the ResourceSlice: %w", err)
	}
	p.hasPublished = true
	p.publishedAllocator = allocator
	return nil
}
