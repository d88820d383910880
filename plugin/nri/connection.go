package nri

import (
	"context"
	"fmt"
	"sync"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

const (
	// pluginIndex determines the order in which the runtime calls its NRI plugins.
	pluginIndex = "50"
	// startTimeout limits stub.Stub.Start, which blocks indefinitely if the
	// runtime exits after it registers the plugin and before it configures it.
	startTimeout = 2 * stub.DefaultRegistrationTimeout
)

// Connect registers the plugin with the runtime at socketPath. The returned
// channel is closed when the runtime closes the connection or ctx is cancelled.
func (p *Plugin) Connect(ctx context.Context, socketPath string) (<-chan struct{}, error) {
	// FailRequest fails only the request during which the plugin times out
	// or exits, because the runtime then disconnects the plugin.
	failurePolicy := stub.WithFailurePolicy(&api.FailurePolicy{FailRequest: true})
	connection, err := newConnection(socketPath, apis.PluginName, p, failurePolicy)
	if err != nil {
		return nil, err
	}
	return connection.start(ctx)
}

// ConnectValidator registers the adjustment validator. Its parameters and results are those of Plugin.Connect.
func ConnectValidator(ctx context.Context, socketPath string) (<-chan struct{}, error) {
	validator := &adjustmentValidator{}
	connection, err := newConnection(socketPath, apis.ValidatorPluginName, validator)
	if err != nil {
		return nil, err
	}
	validator.getRuntimeNRIVersion = connection.stub.RuntimeNRIVersion
	return connection.start(ctx)
}

// connection is the NRI connection of one plugin.
type connection struct {
	pluginName string
	stub       stub.Stub
	closed     chan struct{}
	// markClosed closes the closed channel. It may be called more than once.
	markClosed func()
}

func newConnection[P *Plugin | *adjustmentValidator](
	socketPath, pluginName string, plugin P, options ...stub.Option,
) (*connection, error) {
	closed := make(chan struct{})
	markClosed := sync.OnceFunc(func() { close(closed) })
	options = append(options,
		stub.WithPluginName(pluginName),
		stub.WithPluginIdx(pluginIndex),
		stub.WithSocketPath(socketPath),
		stub.WithOnClose(markClosed),
	)
	pluginStub, err := stub.New(plugin, options...)
	if err != nil {
		return nil, fmt.Errorf("creating the NRI stub of plugin %s: %w", pluginName, err)
	}
	return &connection{pluginName: pluginName, stub: pluginStub, closed: closed, markClosed: markClosed}, nil
}

// start registers the plugin, and disconnects it when ctx is cancelled.
func (c *connection) start(ctx context.Context) (<-chan struct{}, error) {
	if err := c.startStub(ctx); err != nil {
		return nil, fmt.Errorf("registering %s with containerd: %w", c.pluginName, err)
	}
	go func() {
		select {
		case <-ctx.Done():
			c.stub.Stop()
			c.markClosed()
		case <-c.closed:
		}
	}()
	return c.closed, nil
}

// startStub waits at most startTimeout for the stub to start. The stub
// receives ctx without that timeout, because it uses ctx until it stops.
func (c *connection) startStub(ctx context.Context) error {
	startErr := make(chan error, 1)
	go func() { startErr <- c.stub.Start(ctx) }()
	timeoutCtx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	select {
	case err := <-startErr:
		return err
	case <-timeoutCtx.Done():
		return timeoutCtx.Err()
	}
}
