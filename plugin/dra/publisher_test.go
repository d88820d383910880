package dra

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// fakeResourceWriter records the number of devices in each PublishResources call.
type fakeResourceWriter struct {
	deviceCounts []int
}

func (f *fakeResourceWriter) PublishResources(_ context.Context, resources resourceslice.DriverResources) error {
	deviceCount := 0
	for _, slice := range resources.Pools[nodeName].Slices {
		deviceCount += len(slice.Devices)
	}
	f.deviceCounts = append(f.deviceCounts, deviceCount)
	return nil
}

func TestPublisherRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allocator *gpualloc.Allocator
		isKnown := true
		publisher := NewPublisher(func() (*gpualloc.Allocator, bool) { return allocator, isKnown })
		writer := &fakeResourceWriter{}

		publisher.EnqueueSlice()
		go func() { assert.NoError(t, publisher.run(t.Context(), writer, nodeName)) }()
		synctest.Wait()
		assert.Equal(t, []int{0}, writer.deviceCounts, "an item that is added before run is processed")

		allocator = gpualloc.New(presets.NewMachine("t4-4"))
		publisher.EnqueueSlice()
		synctest.Wait()
		assert.Equal(t, []int{0}, writer.deviceCounts, "no device is published before registration")

		publisher.markRegistered()
		synctest.Wait()
		assert.Equal(t, []int{0, 4}, writer.deviceCounts, "registration publishes the devices")

		publisher.EnqueueSlice()
		synctest.Wait()
		assert.Equal(t, []int{0, 4}, writer.deviceCounts, "an unchanged allocator is not published again")

		allocator = nil
		isKnown = false
		publisher.EnqueueSlice()
		synctest.Wait()
		assert.Equal(t, []int{0, 4}, writer.deviceCounts, "nothing is published while isKnown is false")

		isKnown = true
		publisher.EnqueueSlice()
		synctest.Wait()
		assert.Equal(t, []int{0, 4, 0}, writer.deviceCounts, "a nil allocator removes the devices")
	})
}
