package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubeinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/informers"
	"github.com/gpu-affinity/gpu-affinity/test/bench/peer"
	"github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// simulation is the state of a running trial.
type simulation struct {
	trial
	client    kubernetes.Interface
	namespace string
	machine   *topology.Machine
	// kubelets is keyed by node name, and replicaSets by the GPU count of their pods.
	kubelets    map[string]*kubelet
	replicaSets map[int]*appsv1.ReplicaSet
	patchCount  atomic.Int64
	// podUpdates maps the name of each unbound pod to a chan *v1.Pod.
	podUpdates sync.Map

	mu       sync.Mutex
	oracle   *gpualloctest.Oracle
	counters counters
}

func newSimulation(client kubernetes.Interface, t trial) *simulation {
	machine := presets.NewMachine(t.Preset)
	return &simulation{
		trial:       t,
		client:      client,
		machine:     machine,
		kubelets:    map[string]*kubelet{},
		replicaSets: map[int]*appsv1.ReplicaSet{},
		oracle:      gpualloctest.NewOracle(machine),
	}
}

// setUp creates the namespace, the ReplicaSets and the nodes. The nodes run until ctx is canceled.
func (s *simulation) setUp(ctx context.Context) error {
	namespaces := s.client.CoreV1().Namespaces()
	namespace, err := namespaces.Create(ctx, &v1.Namespace{GenerateName: "trial-"}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create namespace: %w", err)
	}
	s.namespace = namespace.Name
	if err := s.createReplicaSets(ctx); err != nil {
		return err
	}
	return s.startNodes(ctx)
}

// createReplicaSets creates one ReplicaSet per GPU count, so that the scheduler's default
// topology spread constraints apply to the replica jobs.
func (s *simulation) createReplicaSets(ctx context.Context) error {
	for _, gpuCount := range slices.Compact(getGPUCountDistribution()) {
		replicaSet := workload.NewReplicaSet(workload.NewPod(fmt.Sprint("set-", gpuCount)), 0)
		created, err := s.client.AppsV1().ReplicaSets(s.namespace).Create(ctx, replicaSet, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("create ReplicaSet %s: %w", replicaSet.Name, err)
		}
		s.replicaSets[gpuCount] = created
	}
	return nil
}

func (s *simulation) startNodes(ctx context.Context) error {
	var group errgroup.Group
	gpuAllocator := gpualloc.New(s.machine)
	for i := range nodeCount {
		node := buildNode(fmt.Sprint(s.namespace, "-", i), i)
		nodeKubelet := &kubelet{gpuAllocator: gpuAllocator, admittedPods: map[types.UID]*admittedPod{}}
		s.kubelets[node.Name] = nodeKubelet
		if s.IsBaseline {
			nodeKubelet.nodeAllocator = &devicePlugin{allocator: peer.New(s.machine), freeGPUs: s.machine.AllGPUs()}
			node.Status.Capacity[apis.ResourceGPU] = *resource.NewQuantity(int64(len(s.machine.GPUs)), "")
		}
		group.Go(func() error { return s.startNode(ctx, node, nodeKubelet) })
	}
	return group.Wait()
}

// startNode creates node, and starts its kubelet's informer and, except for the baseline, its agent.
func (s *simulation) startNode(ctx context.Context, node *v1.Node, nodeKubelet *kubelet) error {
	client := s.client.CoreV1()
	if _, err := client.Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create node %s: %w", node.Name, err)
	}
	logWatchError := func() { log.Printf("%s: kubelet's watch of node %s failed", s.trial, node.Name) }
	if !informers.StartNodeInformer(ctx, client, node.Name, nodeKubelet.node.Store, logWatchError) {
		return ctx.Err()
	}
	if s.IsBaseline {
		return nil
	}
	manager := allocation.NewManager(s.machine, allocation.Config{Sharing: s.getSharingMode()})
	nodeAgent, err := startAgent(ctx, client, node.Name, manager, &s.patchCount)
	if err != nil {
		return fmt.Errorf("start agent of node %s: %w", node.Name, err)
	}
	nodeKubelet.nodeAllocator = nodeAgent
	return nil
}

// startInformers sends the updates of each unbound pod to its channel in podUpdates,
// and calls onNodeSelected when the scheduler has selected a node for a PersistentVolumeClaim.
func (s *simulation) startInformers(ctx context.Context, onNodeSelected func(*v1.PersistentVolumeClaim)) error {
	podHandler := newUpdateHandler(func(_, pod *v1.Pod) {
		updates, isUnbound := s.podUpdates.Load(pod.Name)
		if !isUnbound {
			return
		}
		updates.(chan *v1.Pod) <- pod
		if pod.Spec.NodeName != "" {
			s.podUpdates.Delete(pod.Name)
		}
	})
	claimHandler := newUpdateHandler(func(oldClaim, claim *v1.PersistentVolumeClaim) {
		if oldClaim.Annotations[selectedNodeAnnotation] == "" && claim.Annotations[selectedNodeAnnotation] != "" {
			onNodeSelected(claim)
		}
	})
	factory := kubeinformers.NewSharedInformerFactoryWithOptions(s.client, 0, kubeinformers.WithNamespace(s.namespace))
	_, podErr := factory.Core().V1().Pods().Informer().AddEventHandler(podHandler)
	_, claimErr := factory.Core().V1().PersistentVolumeClaims().Informer().AddEventHandler(claimHandler)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return errors.Join(podErr, claimErr)
}

func newUpdateHandler[T metav1.Object](onUpdate func(oldObject, newObject T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(oldObject, newObject any) { onUpdate(oldObject.(T), newObject.(T)) },
	}
}

// drainNodes deletes all pods, stops their containers and waits for drainDelay. It deletes
// the unbound pods first, so that the scheduler does not bind them to the GPUs that become free.
func (s *simulation) drainNodes(ctx context.Context) error {
	pods := s.client.CoreV1().Pods(s.namespace)
	deleteOptions := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	unboundErr := pods.DeleteCollection(ctx, deleteOptions, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	boundErr := pods.DeleteCollection(ctx, deleteOptions, metav1.ListOptions{})
	for _, nodeKubelet := range s.kubelets {
		for podUID := range nodeKubelet.admittedPods {
			nodeKubelet.releaseGPUs(podUID, 0)
		}
	}
	time.Sleep(drainDelay)
	return errors.Join(unboundErr, boundErr)
}
