package main

import (
	"context"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/dra"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// claimLatencies has the latencies of PrepareResourceClaims and UnprepareResourceClaims.
type claimLatencies struct {
	prepare, unprepare samples
}

// measureClaims calls the DRA driver directly, without gRPC, for a ResourceClaim that has all free GPUs.
func measureClaims(ctx context.Context, manager *allocation.Manager, store *checkpoint.Store) claimLatencies {
	driver := &dra.Driver{NodeName: podinfotest.NodeName, Manager: manager, SaveCheckpoint: store.Save}
	result := &resourceapi.AllocationResult{}
	freeGPUs := manager.GetSnapshot().FreeGPUs
	for _, device := range dra.BuildDevices(gpualloc.New(manager.Machine())) {
		if !freeGPUs.Has(int(*device.Attributes["index"].IntValue)) {
			continue
		}
		result.Devices.Results = append(result.Devices.Results, resourceapi.DeviceRequestAllocationResult{
			Request: "gpus",
			Driver:  apis.DriverName,
			Pool:    driver.NodeName,
			Device:  device.Name,
		})
	}
	claim := &resourceapi.ResourceClaim{UID: "claim", Status: resourceapi.ResourceClaimStatus{Allocation: result}}

	var latencies claimLatencies
	for range 200 {
		latencies.prepare.measureCall(func() {
			prepared := must(driver.PrepareResourceClaims(ctx, []*resourceapi.ResourceClaim{claim}))
			panicOnError(prepared[claim.UID].Err)
		})
		latencies.unprepare.measureCall(func() {
			must(driver.UnprepareResourceClaims(ctx, []kubeletplugin.NamespacedObject{{UID: claim.UID}}))
		})
	}
	return latencies
}
