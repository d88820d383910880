package agent

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-affinity/gpu-affinity/plugin/cri"
	"github.com/gpu-affinity/gpu-affinity/plugin/informers"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

// newReconnectBackoff returns the delays between connection attempts: from 0.25s to 2s, each increased
// by up to 50%. The cap is low because containerd rejects GPU containers until the agent has reconnected.
func newReconnectBackoff() wait.Backoff {
	return wait.Backoff{Duration: time.Second / 4, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 2 * time.Second}
}

var errDisconnected = errors.New("the NRI connection to containerd was closed; reconnecting")

// connectFunc registers an NRI plugin. The channel is closed when the connection ends.
type connectFunc func(ctx context.Context) (disconnected <-chan struct{}, err error)

func (a *agent) newNRIPlugin(
	podInformer *informers.PodInformer, runtimeClient *cri.Client, conflictDetector *configReconciler,
) *nri.Plugin {
	return &nri.Plugin{
		InjectNICs:           len(a.NICPatterns) > 0,
		MemlockLimit:         probeMemlockLimit(),
		MonitoringNamespaces: a.MonitoringNamespaces,
		MemoryLimitCommand:   []string{hookExecutablePath, "limit-memory", "--driver-root", a.DriverRoot},
		Manager:              a.manager.Load(),
		Pods:                 podInformer,
		Runtime:              runtimeClient,
		Conflicts:            conflictDetector,
		Events:               a.eventRecorder,
		Metrics:              a.metrics,
		OnSynchronized: func() {
			logrus.Info("connected to containerd")
			a.conditions.setResult(conditionPluginConnected, nil)
		},
	}
}

// probeMemlockLimit returns the highest RLIMIT_MEMLOCK that runc can set, by attempting to raise the agent's own
// limit. runc has the same privileges as the agent, and fails to start a container with a higher limit.
func probeMemlockLimit() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // Getrlimit cannot fail for a valid resource.
	}
	return limit.Max
}

// runNRIPlugins keeps the main plugin and the validator plugin registered until ctx ends. They reconnect
// independently and the validator stops last, because it must validate the request during which containerd
// disconnects the main plugin.
func (a *agent) runNRIPlugins(ctx context.Context, plugin *nri.Plugin, checker preflight.Checker) error {
	connectValidator := func(ctx context.Context) (<-chan struct{}, error) {
		disconnected, err := nri.ConnectValidator(ctx, checker.NRISocket)
		if err != nil {
			return nil, err
		}
		a.conditions.setResult(conditionValidatorPluginConnected, nil)
		return disconnected, nil
	}
	connectPlugin := func(ctx context.Context) (<-chan struct{}, error) {
		// One check per connection is sufficient: changing the default validator's setting
		// requires a containerd restart, which closes the connection.
		result := checker.CheckDefaultValidator(ctx)
		if result.Skipped {
			return nil, errors.New(result.Message)
		}
		a.conditions.setResult(conditionDefaultValidatorEnabled, preflight.FindFirstFailure(result))
		return plugin.Connect(ctx, checker.NRISocket)
	}

	validatorCtx, cancelValidator := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelValidator()
	go a.runReconnectLoop(validatorCtx, conditionValidatorPluginConnected, checker, connectValidator)
	a.runReconnectLoop(ctx, conditionPluginConnected, checker, connectPlugin)
	return ctx.Err()
}

// runReconnectLoop calls runConnection until ctx ends, and records each error as the failure of condition.
func (a *agent) runReconnectLoop(
	ctx context.Context, condition conditionType, checker preflight.Checker, connect connectFunc,
) {
	backoff := newReconnectBackoff()
	for ctx.Err() == nil {
		err := runConnection(ctx, checker, connect)
		if ctx.Err() != nil {
			return
		}
		a.conditions.setResult(condition, err)
		if errors.Is(err, errDisconnected) {
			backoff = newReconnectBackoff()
		}
		retryDelay := backoff.Step()
		logrus.WithError(err).WithField("retryDelay", retryDelay).Debug("reconnecting to containerd")
		select {
		case <-ctx.Done():
		case <-time.After(retryDelay):
		}
	}
}

// runConnection checks the runtime, calls connect and blocks until the connection ends.
// It never returns nil: the result is errDisconnected if connect succeeded.
func runConnection(ctx context.Context, checker preflight.Checker, connect connectFunc) error {
	if err := preflight.FindFirstFailure(checker.CheckRuntime(ctx)...); err != nil {
		return err
	}
	disconnected, err := connect(ctx)
	if err != nil {
		return err
	}
	<-disconnected
	return errDisconnected
}
