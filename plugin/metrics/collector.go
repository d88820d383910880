package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
)

// allocationCollector computes gauges from the state of an allocation.Manager.
type allocationCollector struct {
	manager     *allocation.Manager
	assignment  *prometheus.Desc
	gpuHealthy  *prometheus.Desc
	freeGPUs    *prometheus.Desc
	pendingPods *prometheus.Desc
}

func newAllocationCollector(manager *allocation.Manager) *allocationCollector {
	return &allocationCollector{
		manager: manager,
		assignment: prometheus.NewDesc("gpu_affinity_assignment",
			"1 for each GPU that is allocated to a container. Reservations are not included.",
			[]string{"namespace", "pod", "container", "uuid"}, nil),
		gpuHealthy: prometheus.NewDesc("gpu_affinity_gpu_healthy",
			"1 if the GPU is healthy, 0 otherwise.",
			[]string{"index", "uuid"}, nil),
		freeGPUs: prometheus.NewDesc("gpu_affinity_free_gpus",
			"Number of free GPUs: in total (all), and in the largest free group of each kind (nvlink, numa, rdma).",
			[]string{"group"}, nil),
		pendingPods: prometheus.NewDesc("gpu_affinity_waiting_pods",
			"Number of pods that are bound to the node and cannot be allocated GPUs.",
			nil, nil),
	}
}

func (c *allocationCollector) collect(output chan<- prometheus.Metric) {
	snapshot := c.manager.GetSnapshot()
	for labels := range getAssignmentLabels(snapshot) {
		output <- newGauge(c.assignment, 1, labels.namespace, labels.podName, labels.containerName, labels.uuid)
	}
	output <- newGauge(c.pendingPods, countPendingPods(snapshot))

	machine := snapshot.GPUAllocator.Machine()
	healthyGPUs := machine.HealthyGPUs()
	for i, gpu := range machine.GPUs {
		value := 0
		if healthyGPUs.Has(i) {
			value = 1
		}
		output <- newGauge(c.gpuHealthy, value, strconv.Itoa(i), gpu.UUID)
	}

	freeGroups := snapshot.GetFreeGroups()
	output <- newGauge(c.freeGPUs, freeGroups.GPUs, "all")
	output <- newGauge(c.freeGPUs, freeGroups.NVLink, "nvlink")
	output <- newGauge(c.freeGPUs, freeGroups.NUMA, "numa")
	output <- newGauge(c.freeGPUs, freeGroups.RDMA, "rdma")
}

func newGauge(descriptor *prometheus.Desc, value int, labelValues ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(descriptor, prometheus.GaugeValue, float64(value), labelValues...)
}

type assignmentLabels struct {
	namespace, podName, containerName, uuid string
}

// getAssignmentLabels returns the distinct label values of all committed allocations. A force-deleted
// pod can share a GPU with a new pod of the same name, and a duplicate series would fail the scrape.
func getAssignmentLabels(snapshot allocation.Snapshot) map[assignmentLabels]struct{} {
	labelSet := map[assignmentLabels]struct{}{}
	for _, status := range snapshot.Pods {
		for _, containerAllocation := range status.Allocations {
			if !containerAllocation.Committed {
				continue
			}
			for _, uuid := range containerAllocation.GPUs {
				labels := assignmentLabels{
					namespace:     status.Pod.Namespace,
					podName:       status.Pod.Name,
					containerName: containerAllocation.Container,
					uuid:          uuid,
				}
				labelSet[labels] = struct{}{}
			}
		}
	}
	return labelSet
}

func countPendingPods(snapshot allocation.Snapshot) int {
	pendingCount := 0
	for _, status := range snapshot.Pods {
		if snapshot.GetPendingReason(status) != nil {
			pendingCount++
		}
	}
	return pendingCount
}
