// Package metrics exports the agent's Prometheus metrics.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Metrics is the agent's Prometheus registry. It is safe for concurrent use.
type Metrics struct {
	registry    *prometheus.Registry
	decisions   *prometheus.CounterVec
	hookLatency *prometheus.HistogramVec
}

// New registers the metrics that do not depend on an allocation.Manager. RegisterAllocationGauges adds the others.
func New() *Metrics {
	decisions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gpu_affinity_decisions_total",
		Help: "Number of GPU allocation attempts at container creation, by topology mode and outcome.",
	}, []string{"mode", "outcome"})
	hookLatency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "gpu_affinity_hook_seconds",
		Help:    "Latency of NRI hooks, in seconds.",
		Buckets: prometheus.ExponentialBuckets(25e-6, 4, 9),
	}, []string{"hook"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(decisions, hookLatency, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{registry: registry, decisions: decisions, hookLatency: hookLatency}
}

// Handler returns the HTTP handler for /metrics.
func (m *Metrics) Handler() http.Handler {
	// A gzip writer allocates more memory than the size of the uncompressed response.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// RecordDecision increments gpu_affinity_decisions_total.
func (m *Metrics) RecordDecision(mode gpualloc.Mode, outcome apis.Outcome) {
	m.decisions.WithLabelValues(mode.String(), string(outcome)).Inc()
}

// StartHookTimer returns a function that records the time since this call in gpu_affinity_hook_seconds.
func (m *Metrics) StartHookTimer(hookName string) (stopTimer func()) {
	startTime := time.Now()
	return func() { m.hookLatency.WithLabelValues(hookName).Observe(time.Since(startTime).Seconds()) }
}

// RegisterAllocationGauges registers the gauges that are computed from a snapshot of manager at each scrape.
func (m *Metrics) RegisterAllocationGauges(manager *allocation.Manager) {
	m.registry.MustRegister(prometheus.CollectorFunc(newAllocationCollector(manager).collect))
}
