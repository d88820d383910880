package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/informers"
	"github.com/gpu-affinity/gpu-affinity/plugin/labeller"
	"github.com/gpu-affinity/gpu-affinity/test/bench/peer"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// nodeAllocator allocates the GPUs of one node to single-container pods.
type nodeAllocator interface {
	allocateGPUs(pod *v1.Pod, podJob job) (topology.GPUSet, error)
	releaseGPUs(podUID types.UID, gpus topology.GPUSet)
}

// buildNode returns a Node without GPU resources. Its Capacity and Allocatable are the same map.
func buildNode(name string, nodeIndex int) *v1.Node {
	capacity := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewQuantity(cpusPerNode, ""),
		v1.ResourceMemory: resource.MustParse("1Ti"),
		v1.ResourcePods:   resource.MustParse("110"),
	}
	return &v1.Node{
		Name:   name,
		Labels: map[string]string{v1.LabelHostname: name, v1.LabelTopologyZone: getZoneName(nodeIndex)},
		Status: v1.NodeStatus{Capacity: capacity, Allocatable: capacity},
	}
}

// agent is the product's allocation manager, informers and labeller, without a container runtime.
type agent struct{ manager *allocation.Manager }

// startAgent starts an agent that runs until ctx is canceled, and increments patchCount for each Node patch.
func startAgent(
	ctx context.Context,
	client corev1.CoreV1Interface,
	nodeName string,
	manager *allocation.Manager,
	patchCount *atomic.Int64,
) (agent, error) {
	nodes := patchCountingClient{NodeInterface: client.Nodes(), patchCount: patchCount}
	controller := labeller.New(nodes, labeller.Options{PublishTopology: true})
	controller.SetManager(manager)
	if !informers.StartNodeInformer(ctx, client, nodeName, controller.SetNode, controller.RecordAPIOutage) {
		return agent{}, ctx.Err()
	}
	podInformer := &informers.PodInformer{Client: client, NodeName: nodeName, Manager: manager}
	if !podInformer.Start(ctx) {
		return agent{}, ctx.Err()
	}
	go controller.Run(ctx)
	return agent{manager: manager}, nil
}

func (a agent) allocateGPUs(pod *v1.Pod, podJob job) (topology.GPUSet, error) {
	if !a.manager.HasBoundPod(pod.UID) {
		return 0, fmt.Errorf("the pod informer has not delivered the binding of pod %s", pod.Name)
	}
	containerID := string(pod.UID)
	result, err := a.manager.AllocateContainer(allocation.Container{
		ID:       containerID,
		Name:     "main",
		PodUID:   pod.UID,
		MilliCPU: podJob.milliCPU,
	})
	a.manager.MarkContainerStarted(containerID)
	return result.Indexes, err
}

func (a agent) releaseGPUs(podUID types.UID, _ topology.GPUSet) {
	a.manager.HandleContainerExit(string(podUID), allocation.ExitSucceeded)
}

type patchCountingClient struct {
	corev1.NodeInterface
	patchCount *atomic.Int64
}

func (c patchCountingClient) Patch(
	ctx context.Context,
	name string,
	patchType types.PatchType,
	data []byte,
	options metav1.PatchOptions,
	subresources ...string,
) (*v1.Node, error) {
	c.patchCount.Add(1)
	return c.NodeInterface.Patch(ctx, name, patchType, data, options, subresources...)
}

// devicePlugin is the baseline: NVIDIA's allocator on a node that advertises only an nvidia.com/gpu count.
type devicePlugin struct {
	mu        sync.Mutex
	allocator *peer.NVIDIA
	freeGPUs  topology.GPUSet
}

func (p *devicePlugin) allocateGPUs(_ *v1.Pod, podJob job) (topology.GPUSet, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	gpuCount := podJob.request.GPUCount
	gpus := p.allocator.SelectGPUs(gpualloc.Request{GPUCount: gpuCount}, p.freeGPUs)
	if gpus == 0 {
		return 0, fmt.Errorf("insufficient %s: requested %d, free %d", apis.ResourceGPU, gpuCount, p.freeGPUs.Len())
	}
	p.freeGPUs &^= gpus
	return gpus, nil
}

func (p *devicePlugin) releaseGPUs(_ types.UID, gpus topology.GPUSet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freeGPUs |= gpus
}
