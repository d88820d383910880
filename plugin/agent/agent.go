// Package agent starts the components of the node agent in dependency order, and tracks the node's readiness.
package agent

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/dra"
	"github.com/gpu-affinity/gpu-affinity/plugin/informers"
	"github.com/gpu-affinity/gpu-affinity/plugin/labeller"
	"github.com/gpu-affinity/gpu-affinity/plugin/metrics"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
	"github.com/gpu-affinity/gpu-affinity/plugin/rescheduler"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// shutdownPatchTimeout limits the final Node patch, which removes the extended resources.
const shutdownPatchTimeout = 5 * time.Second

type agent struct {
	Config
	client        kubernetes.Interface
	eventRecorder record.EventRecorder
	metrics       *metrics.Metrics
	conditions    readinessConditions
	labeller      *labeller.Controller
	draPublisher  *dra.Publisher
	// configQueue triggers the configReconciler. It is created before the Node informer starts,
	// so it retains Node updates that arrive before the reconciler runs.
	configQueue workqueue.TypedDelayingInterface[struct{}]
	// manager is nil until waitForDriver has returned.
	manager atomic.Pointer[allocation.Manager]
	// node is the latest Node from the informer.
	node atomic.Pointer[v1.Node]
}

// Run runs the node agent until ctx ends or a component fails, and then removes the node's extended resources.
func Run(ctx context.Context, config Config, client kubernetes.Interface) error {
	nodeAgent := newAgent(config, client)
	defer nodeAgent.configQueue.ShutDown()
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return nodeAgent.runHTTPServer(groupCtx) })
	group.Go(func() error { return nodeAgent.runComponents(groupCtx, group) })
	err := group.Wait()
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func newAgent(config Config, client kubernetes.Interface) *agent {
	nodeAgent := &agent{
		Config:        config,
		client:        client,
		eventRecorder: newEventRecorder(client, config.NodeName),
		metrics:       metrics.New(),
		configQueue:   workqueue.NewTypedDelayingQueue[struct{}](),
	}
	nodeAgent.labeller = labeller.New(client.CoreV1().Nodes(), labeller.Options{
		ServeNvidiaGPU:       config.ServeNvidiaGPU,
		PublishTopology:      config.UseTopology,
		GetReadiness:         nodeAgent.conditions.getReadiness,
		OnAvailabilityChange: nodeAgent.recordAvailabilityEvent,
	})
	nodeAgent.draPublisher = dra.NewPublisher(nodeAgent.getDRAAllocator)
	nodeAgent.conditions.onChange = nodeAgent.triggerResync
	return nodeAgent
}

// runComponents starts each component in group after its dependencies are ready, and then blocks until ctx ends.
func (a *agent) runComponents(ctx context.Context, group *errgroup.Group) error {
	if !informers.StartNodeInformer(ctx, a.client.CoreV1(), a.NodeName, a.setNode, a.labeller.RecordAPIOutage) {
		return ctx.Err()
	}
	group.Go(func() error { return a.runLabeller(ctx) })

	monitor, machine, err := a.waitForDriver(ctx)
	if err != nil {
		return err
	}
	manager, store := a.restoreManager(machine)
	a.manager.Store(manager)
	a.labeller.SetManager(manager)
	a.metrics.RegisterAllocationGauges(manager)

	runtimeClient, err := a.newRuntimeClient()
	if err != nil {
		return err
	}
	checker := a.newChecker(runtimeClient)
	reconciler := &configReconciler{agent: a, checker: checker, source: monitor.Source, store: store}
	reconciler.reconcileConfig()

	podInformer := &informers.PodInformer{
		Client:         a.client.CoreV1(),
		NodeName:       a.NodeName,
		Manager:        manager,
		ServeNvidiaGPU: a.ServeNvidiaGPU,
	}
	if !podInformer.Start(ctx) {
		return ctx.Err()
	}
	plugin := a.newNRIPlugin(podInformer, runtimeClient, reconciler)
	if err := a.installMemoryLimitHook(); err != nil {
		return err
	}
	draDriver := &dra.Driver{NodeName: a.NodeName, Manager: manager, SaveCheckpoint: store.Save}

	group.Go(func() error { return monitor.Run(ctx, manager.SetMachine) })
	group.Go(func() error { return reconciler.run(ctx) })
	group.Go(func() error { return a.runNRIPlugins(ctx, plugin, checker) })
	group.Go(func() error { return store.RunSaveLoop(ctx) })
	group.Go(func() error { return draDriver.Run(ctx, a.client, a.KubeletDirectory, a.draPublisher) })
	go a.runRescheduler(ctx, manager)
	manager.AddChangeListener(a.draPublisher.EnqueueSlice)
	<-ctx.Done()
	return ctx.Err()
}

// restoreManager returns an allocation manager with the state of the checkpoint file, and the store of that file.
func (a *agent) restoreManager(machine *topology.Machine) (*allocation.Manager, *checkpoint.Store) {
	manager := allocation.NewManager(machine, a.Allocation)
	store := &checkpoint.Store{Path: filepath.Join(stateDirectory, "ledger.json"), Manager: manager}
	if err := store.Load(); err != nil {
		logrus.WithError(err).Warn("loading the checkpoint failed; ignoring it, running containers keep their GPUs")
	}
	return manager, store
}

// runLabeller reconciles the Node until ctx ends, and then publishes it as unavailable.
func (a *agent) runLabeller(ctx context.Context) error {
	a.labeller.Run(ctx)
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownPatchTimeout)
	defer cancel()
	return a.labeller.Publish(shutdownCtx, nodepatch.NewUnavailableState(errors.New("the agent has stopped")))
}

func (a *agent) runRescheduler(ctx context.Context, manager *allocation.Manager) {
	controller := &rescheduler.Controller{Pods: a.client.CoreV1(), Events: a.eventRecorder}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		controller.Reconcile(ctx, manager.GetSnapshot(), time.Now())
	}, rescheduler.ReconcileInterval)
}

// setNode handles each Node update from the informer.
func (a *agent) setNode(node *v1.Node) {
	a.labeller.SetNode(node)
	a.node.Store(node)
	a.configQueue.Add(struct{}{})
}
