package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

const (
	nodeCount     = 32
	zoneCount     = 3
	cpusPerNode   = 128
	cpusPerGPU    = 12
	jobsPerSecond = 8

	// The probabilities that a job belongs to a ReplicaSet, prefers a zone, and needs a new PersistentVolume.
	replicaProbability        = 0.3
	zonePreferenceProbability = 0.15
	volumeProbability         = 0.1
	// strictProbability is the probability that a 2- or 4-GPU job is strict, in a scenario with HasStrictJobs.
	strictProbability = 0.5
	// sharingProbability is the probability that a job requests a share of one GPU, in a scenario with HasSharingJobs.
	sharingProbability = 0.6

	zonePreferenceWeight = 50
)

// scenario parameterizes a random stream of jobs.
type scenario struct {
	Name string
	// Load is the mean GPU utilization of the cluster if no job were pending.
	Load float64
	// BurstSize is the number of jobs that arrive at the same time.
	BurstSize      int
	HasStrictJobs  bool
	HasSharingJobs bool
}

// job is the request and the timing of one pod.
type job struct {
	name    string
	request gpualloc.Request
	// memoryMiB is nonzero if the job requests a share of one GPU.
	memoryMiB int
	milliCPU  int
	// arrivalDelay is the time from the start of the trial to the creation of the pod.
	arrivalDelay  time.Duration
	lifetime      time.Duration
	isReplica     bool
	hasVolume     bool
	preferredZone string
	// isMeasured is false for the jobs of the warm-up period.
	isMeasured bool
}

// getGPUCountDistribution returns 100 GPU counts, each as often as its percentage of the jobs.
func getGPUCountDistribution() []int {
	return slices.Concat(
		slices.Repeat([]int{1}, 50),
		slices.Repeat([]int{2}, 25),
		slices.Repeat([]int{4}, 17),
		slices.Repeat([]int{8}, 8),
	)
}

func getZoneName(index int) string { return "zone-" + strconv.Itoa(index%zoneCount) }

// sampleJob returns a random job that has no name, arrivalDelay or lifetime yet.
func (s scenario) sampleJob(random *rand.Rand, allocator *gpualloc.Allocator) job {
	machine := allocator.Machine()
	sample := job{
		request:   gpualloc.Request{GPUCount: getGPUCountDistribution()[random.IntN(100)], Mode: gpualloc.ModeLink},
		isReplica: random.Float64() < replicaProbability,
		hasVolume: random.Float64() < volumeProbability,
	}
	sample.milliCPU = 1000 * cpusPerGPU * sample.request.GPUCount
	if random.Float64() < zonePreferenceProbability {
		sample.preferredZone = getZoneName(random.IntN(zoneCount))
	}
	if s.HasSharingJobs && random.Float64() < sharingProbability {
		sharesPerGPU := []int{2, 4, 8}[random.IntN(3)]
		sample.request.GPUCount = 1
		sample.memoryMiB = machine.GPUs[0].MemoryMiB / sharesPerGPU
		sample.milliCPU = 1000 * cpusPerGPU / sharesPerGPU
	}
	gpuCount := sample.request.GPUCount
	if s.HasStrictJobs && (gpuCount == 2 || gpuCount == 4) && random.Float64() < strictProbability {
		strictModes := []gpualloc.Mode{gpualloc.ModeNUMAStrict, gpualloc.ModeLinkStrict}
		feasibleModes := slices.DeleteFunc(strictModes, func(mode gpualloc.Mode) bool {
			request := gpualloc.Request{GPUCount: gpuCount, Mode: mode}
			return allocator.SelectGPUs(request, gpualloc.NewCandidates(machine.AllGPUs())) == 0
		})
		sample.request.Mode = feasibleModes[random.IntN(len(feasibleModes))]
	}
	return sample
}

// generateJobs returns jobs with exponential lifetimes, and Poisson arrivals unless BurstSize exceeds 1.
// The arrival rate is doubled during a warm-up period that ends when the expected utilization reaches Load.
// The measured jobs then arrive for measurementPeriod.
func (s scenario) generateJobs(machine *topology.Machine, seed uint64) []job {
	random := rand.New(rand.NewPCG(seed, 0))
	allocator := gpualloc.New(machine)
	const sampleCount = 20_000
	var meanGPUCount float64
	for range sampleCount {
		meanGPUCount += float64(s.sampleJob(random, allocator).milliCPU) / (1000 * cpusPerGPU * sampleCount)
	}
	clusterGPUCount := float64(nodeCount * len(machine.GPUs))
	meanLifetime := float64(time.Second) * s.Load * clusterGPUCount / (meanGPUCount * jobsPerSecond)
	warmUpPeriod := time.Duration(meanLifetime * math.Ln2)

	var jobs []job
	var elapsed time.Duration
	for elapsed < warmUpPeriod+measurementPeriod {
		for range s.BurstSize {
			sample := s.sampleJob(random, allocator)
			sample.name = fmt.Sprint("job-", len(jobs))
			sample.arrivalDelay = elapsed
			sample.lifetime = time.Duration(meanLifetime * random.ExpFloat64())
			sample.isMeasured = elapsed >= warmUpPeriod
			jobs = append(jobs, sample)
		}
		arrivalInterval := time.Duration(s.BurstSize) * time.Second / jobsPerSecond
		if s.BurstSize == 1 {
			arrivalInterval = time.Duration(float64(arrivalInterval) * random.ExpFloat64())
		}
		if elapsed < warmUpPeriod {
			arrivalInterval /= 2
		}
		elapsed += arrivalInterval
	}
	return jobs
}

// buildPod returns the job's pod before admission. A baseline pod requests nvidia.com/gpu and has no annotations.
func (j job) buildPod(isBaseline bool) *v1.Pod {
	cpuLimit := resource.NewMilliQuantity(int64(j.milliCPU), resource.DecimalSI).String()
	options := []workload.Option{workload.WithRestartPolicyNever(), workload.WithGuaranteedQoS(cpuLimit, "1Gi")}
	switch {
	case isBaseline:
		options = append(options, workload.WithLimit(apis.ResourceGPU, strconv.Itoa(j.request.GPUCount)))
	case j.memoryMiB > 0:
		options = append(options, workload.WithLimit(apis.ResourceVGPUMemory, strconv.Itoa(j.memoryMiB)))
	default:
		options = append(options,
			workload.WithGPUs(j.request.GPUCount),
			workload.WithTopologyMode(j.request.Mode.String()),
		)
	}
	pod := workload.NewPod(j.name, options...)
	if j.preferredZone != "" {
		pod.Spec.Affinity = buildZonePreference(j.preferredZone)
	}
	if j.hasVolume {
		pod.Spec.Volumes = []v1.Volume{{
			Name:                  "data",
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: j.name},
		}}
	}
	return pod
}

func buildZonePreference(zone string) *v1.Affinity {
	return &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: zonePreferenceWeight,
			Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}},
			}},
		}},
	}}
}
