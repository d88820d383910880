package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const readHeaderTimeout = 10 * time.Second

// runHTTPServer serves /metrics, /healthz and /readyz until ctx ends.
func (a *agent) runHTTPServer(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("/metrics", a.metrics.Handler())
	mux.HandleFunc("/healthz", a.handleLivenessProbe)
	mux.HandleFunc("/readyz", a.handleReadinessProbe)
	server := &http.Server{Addr: a.ListenAddress, Handler: mux, ReadHeaderTimeout: readHeaderTimeout}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (a *agent) handleLivenessProbe(writer http.ResponseWriter, _ *http.Request) {
	if manager := a.manager.Load(); manager != nil {
		// Machine locks the manager's mutex, so a deadlock makes the probe time out.
		manager.Machine()
	}
	fmt.Fprintln(writer, "ok")
}

func (a *agent) handleReadinessProbe(writer http.ResponseWriter, _ *http.Request) {
	if err := a.checkPodReadiness(); err != nil {
		http.Error(writer, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(writer, "ok")
}

// checkPodReadiness returns why the agent pod is not ready, or nil. A node that only waits for its GPU pods to
// terminate before it switches API is ready, so that it does not block a rolling update of the DaemonSet.
func (a *agent) checkPodReadiness() error {
	isKnown, failure := a.conditions.getReadiness()
	if !isKnown {
		return errors.New("the agent is starting")
	}
	if failure != nil {
		return failure
	}
	return a.manager.Load().GetSnapshot().BlockedReason
}
