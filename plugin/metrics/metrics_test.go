package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/metrics"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// scrapeMetrics returns the lines of the /metrics response.
func scrapeMetrics(t *testing.T, agentMetrics *metrics.Metrics) []string {
	response := httptest.NewRecorder()
	agentMetrics.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	return strings.Split(response.Body.String(), "\n")
}

func filterAssignmentSeries(lines []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return !strings.HasPrefix(line, "gpu_affinity_assignment")
	})
}

func TestHandlerWithRunningReservedAndPendingPods(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{})
	agentMetrics := metrics.New()
	agentMetrics.RegisterAllocationGauges(node.Manager)
	allocatedUUID := node.RunPodOnGPUs("running", 0).Result.GPUs[0]
	node.SetUnhealthyGPUs(1)
	node.AddPods(podinfotest.NewGPUPod("reserved", 1), podinfotest.NewGPUPod("pending", 4))
	agentMetrics.RecordDecision(gpualloc.ModeLink, apis.OutcomeAllocated)
	agentMetrics.RecordDecision(gpualloc.ModeLink, apis.OutcomeRejected)
	stopTimer := agentMetrics.StartHookTimer("CreateContainer")
	stopTimer()

	lines := scrapeMetrics(t, agentMetrics)
	assert.Equal(t, []string{
		`gpu_affinity_assignment{container="main",namespace="default",pod="running",uuid="` + allocatedUUID + `"} 1`,
	}, filterAssignmentSeries(lines))
	assert.Subset(t, lines, []string{
		`gpu_affinity_gpu_healthy{index="0",uuid="` + allocatedUUID + `"} 1`,
		`gpu_affinity_gpu_healthy{index="1",uuid="` + node.Machine().GPUs[1].UUID + `"} 0`,
		`gpu_affinity_free_gpus{group="all"} 1`,
		`gpu_affinity_free_gpus{group="nvlink"} 0`,
		`gpu_affinity_waiting_pods 1`,
		`gpu_affinity_decisions_total{mode="link",outcome="granted"} 1`,
		`gpu_affinity_decisions_total{mode="link",outcome="refused"} 1`,
		`gpu_affinity_hook_seconds_count{hook="CreateContainer"} 1`,
	})
}

func TestHandlerWithForceDeletedAndRecreatedPod(t *testing.T) {
	node := allocationtest.New(t, "t4-4", allocation.Config{Sharing: apis.SharingTrusted})
	agentMetrics := metrics.New()
	agentMetrics.RegisterAllocationGauges(node.Manager)
	original := podinfotest.NewGPUPod("a", 1, podinfotest.NewGPUMemoryLimit(1))
	recreated := podinfotest.NewGPUPod("a", 1, podinfotest.NewGPUMemoryLimit(1))
	recreated.UID = "new"

	node.RunPod(original)
	node.DeletePod(original)
	node.RunPod(recreated)
	assert.Len(t, filterAssignmentSeries(scrapeMetrics(t, agentMetrics)), 1)
}
