package main

import (
	"context"
	"path/filepath"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/plugin/labeller"
	"github.com/gpu-affinity/gpu-affinity/plugin/metrics"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

// fixedResponsePlugin is the baseline NRI plugin. It returns the same adjustment for every container.
type fixedResponsePlugin struct {
	adjustment *api.ContainerAdjustment
}

func (p *fixedResponsePlugin) CreateContainer(
	context.Context, *api.PodSandbox, *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return p.adjustment, nil, nil
}

// connect registers the plugin as apis.PluginName until ctx is cancelled. The returned channel is always nil.
func (p *fixedResponsePlugin) connect(ctx context.Context, socketPath string) (<-chan struct{}, error) {
	pluginStub := must(stub.New(p,
		stub.WithPluginName(apis.PluginName),
		stub.WithPluginIdx("50"),
		stub.WithSocketPath(socketPath),
		stub.WithOnClose(func() {}),
	))
	context.AfterFunc(ctx, pluginStub.Stop)
	return nil, pluginStub.Start(ctx)
}

// fakeNode is a no-op CRI client, and the conflict detector of a node without a conflicting allocator.
type fakeNode struct{}

func (fakeNode) HasConflict() bool                                    { return false }
func (fakeNode) HasDevicePluginAllocation(types.UID) bool             { return false }
func (fakeNode) StopContainer(context.Context, string) error          { return nil }
func (fakeNode) TriggerContainerUpdate(context.Context, string) error { return nil }

// newAgentPlugin returns the agent's NRI plugin and its checkpoint store. It starts the checkpoint
// loop and the labeller, because they run concurrently with the hooks in the agent. The plugin
// cannot fetch pods, so each pod must be added to its Manager before its container is created.
func newAgentPlugin(ctx context.Context, stateDirectory string) (*nri.Plugin, *checkpoint.Store) {
	manager := allocation.NewManager(presets.NewMachine(presetName), allocation.Config{})
	store := &checkpoint.Store{Path: filepath.Join(stateDirectory, "ledger.json"), Manager: manager}
	go func() { panicOnError(store.RunSaveLoop(ctx)) }()
	// Without a Node, the labeller builds each desired state and patches nothing.
	nodeLabeller := labeller.New(nil, labeller.Options{PublishTopology: true})
	nodeLabeller.SetManager(manager)
	go nodeLabeller.Run(ctx)
	plugin := &nri.Plugin{
		Manager:        manager,
		Runtime:        fakeNode{},
		Conflicts:      fakeNode{},
		Events:         &record.FakeRecorder{},
		Metrics:        metrics.New(),
		OnSynchronized: func() {},
	}
	return plugin, store
}
