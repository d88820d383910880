package agent

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/cri"
	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

// fakeRuntime passes the preflight checks.
type fakeRuntime struct{}

func (fakeRuntime) GetInfo(context.Context) (cri.Info, error) {
	return cri.Info{Name: "containerd", Version: "2.2.0", CDIDirectories: []string{preflight.CDIDirectory}}, nil
}

func (fakeRuntime) IsDefaultValidatorEnabled(context.Context) (bool, error) { return true, nil }

func TestReconnectBackoffResetsAfterConnection(t *testing.T) {
	checker := preflight.Checker{Runtime: fakeRuntime{}, NRISocket: filepath.Join(t.TempDir(), "nri")}
	listener, err := net.Listen("unix", checker.NRISocket)
	require.NoError(t, err)
	defer listener.Close()
	synctest.Test(t, func(t *testing.T) {
		const failureCount = 5
		expectedBaseSeconds := []float64{0.25, 0.5, 1, 2, 2, 0.25, 0.5}
		ctx, cancel := context.WithCancel(t.Context())
		var attemptTimes []time.Time
		connect := func(context.Context) (<-chan struct{}, error) {
			attemptTimes = append(attemptTimes, time.Now())
			if len(attemptTimes) > len(expectedBaseSeconds) {
				cancel()
			}
			if len(attemptTimes) != failureCount+1 {
				return nil, io.EOF
			}
			disconnected := make(chan struct{})
			close(disconnected)
			return disconnected, nil
		}
		nodeAgent := &agent{conditions: readinessConditions{onChange: func() {}}}
		nodeAgent.runReconnectLoop(ctx, conditionPluginConnected, checker, connect)

		for i, baseSeconds := range expectedBaseSeconds {
			delaySeconds := attemptTimes[i+1].Sub(attemptTimes[i]).Seconds()
			assert.Greater(t, delaySeconds, baseSeconds)
			assert.LessOrEqual(t, delaySeconds, 1.5*baseSeconds)
		}
	})
}
