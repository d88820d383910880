package agent

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/inventory"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

const configResyncInterval = 2 * time.Second

// configReconciler updates the allocation manager's Config from the node's labels,
// kubelet's CPU manager policy and the presence of conflicting allocators. It also checks that
// the checkpoint is writable, because the node's API determines whether that is required.
type configReconciler struct {
	agent       *agent
	checker     preflight.Checker
	source      inventory.Source
	store       *checkpoint.Store
	hasConflict atomic.Bool
}

// run calls reconcileConfig every configResyncInterval and after each Node update, until ctx ends.
func (r *configReconciler) run(ctx context.Context) error {
	queue := r.agent.configQueue
	context.AfterFunc(ctx, queue.ShutDown)
	queue.AddAfter(struct{}{}, configResyncInterval)
	for {
		key, isShutDown := queue.Get()
		if isShutDown || ctx.Err() != nil {
			return ctx.Err()
		}
		queue.AddAfter(key, configResyncInterval)
		r.reconcileConfig()
		queue.Done(key)
	}
}

// reconcileConfig applies the node's current configuration even if it is invalid.
// An invalid configuration fails conditionConfigValid, so the node advertises no GPUs.
func (r *configReconciler) reconcileConfig() {
	config, err := r.buildConfig()
	if err == nil {
		err = r.checkConfigSupport(config)
	}
	r.hasConflict.Store(config.BlockedReason != nil)
	r.agent.manager.Load().UpdateConfig(config)
	r.agent.conditions.setResult(conditionConfigValid, err)
	r.agent.conditions.setResult(conditionCheckpointWritable, checkCheckpoint(r.store, config.API))
}

// buildConfig returns the agent's base configuration with the node's overrides.
// If the apis.LabelAPI value is invalid, it returns an error together with the configuration.
func (r *configReconciler) buildConfig() (allocation.Config, error) {
	var nodeLabels labels.Set
	if node := r.agent.node.Load(); node != nil {
		nodeLabels = node.Labels
	}
	config := r.agent.Allocation
	config.BlockedReason = preflight.FindFirstFailure(r.checker.CheckConflictingAllocators())
	config.StaticCPUManager = r.checker.Kubelet.HasStaticCPUPolicy()
	var labelErr error
	if labelValue := nodeLabels[apis.LabelAPI]; labelValue != "" {
		api, err := apis.ParseAPI(labelValue)
		if err != nil {
			labelErr = fmt.Errorf("node label %s: %w", apis.LabelAPI, err)
		}
		config.API = api
	}
	if !r.agent.SharingNodes.Matches(nodeLabels) || config.API == apis.APIDRA {
		config.Sharing = apis.SharingOff
	}
	return config, labelErr
}

// checkConfigSupport returns an error if the driver cannot enforce config.Sharing,
// or if a resource that the node would advertise is still registered to a device plugin.
func (r *configReconciler) checkConfigSupport(config allocation.Config) error {
	if config.Sharing == apis.SharingEnforced {
		if err := r.source.CheckMemoryLimitSupport(); err != nil {
			return err
		}
	}
	advertisesResources := config.API == apis.APIResources && config.BlockedReason == nil
	if !advertisesResources {
		return nil
	}
	advertisedResources := slices.DeleteFunc(apis.ListResourceNames(), func(name v1.ResourceName) bool {
		return name == apis.ResourceGPU && !r.agent.ServeNvidiaGPU
	})
	return r.checker.Kubelet.CheckStaleRegistrations(advertisedResources...)
}

// HasConflict reports whether the last reconciliation found another GPU allocator on the node.
func (r *configReconciler) HasConflict() bool { return r.hasConflict.Load() }

// HasDevicePluginAllocation reports whether a device plugin has allocated GPUs to the pod.
func (r *configReconciler) HasDevicePluginAllocation(podUID types.UID) bool {
	return r.checker.Kubelet.HasDevicePluginAllocation(podUID)
}
