package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// persistentPodPrefix starts the names of the pods that must run, without a restart, through all crashes.
const persistentPodPrefix = "persistent-"

// claimTemplateFormat takes the GPU count and the driver name.
const claimTemplateFormat = `apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpus-%[1]d}
spec: {spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu.%[2]s, count: %[1]d}}]}}}
`

// terminationMode is how a pod terminates.
type terminationMode int

const (
	runToCompletion terminationMode = iota
	deleteGracefully
	// deleteImmediately deletes the running pod with a grace period of 0.
	deleteImmediately
	// deleteAfterRestart makes the containers exit with status 1, and deletes the pod after its first restart.
	deleteAfterRestart
)

// podScenario is a pod and the way in which it terminates.
type podScenario struct {
	pod         *v1.Pod
	termination terminationMode
}

// createClaimTemplates creates the ResourceClaimTemplates that withClaim references.
func createClaimTemplates() error {
	for _, gpuCount := range []int{1, 2, nodeGPUCount} {
		manifest := fmt.Sprintf(claimTemplateFormat, gpuCount, apis.DriverName)
		if _, err := cluster.RunCommand(manifest, "kubectl", "create", "-f", "-"); err != nil {
			return err
		}
	}
	return nil
}

// withClaim gives the most recently added container a ResourceClaim for gpuCount GPUs.
func withClaim(gpuCount int) Option {
	return func(pod *v1.Pod, lastContainer **v1.Container) {
		templateName := fmt.Sprint("gpus-", gpuCount)
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpus", ResourceClaimTemplateName: &templateName}}
		(*lastContainer).Resources.Claims = []v1.ResourceClaim{{Name: "gpus"}}
	}
}

func withShares(shareCount int) Option {
	return WithLimit(apis.ResourceVGPUMemory, strconv.Itoa(shareCount*shareMemoryMiB))
}

func newPersistentPods() []*v1.Pod {
	return []*v1.Pod{
		NewPod(persistentPodPrefix+"no-gpu", withWholeGPUChecker(0, unlimitedSeconds)),
		NewPod(persistentPodPrefix+"resource", withWholeGPUChecker(1, unlimitedSeconds), WithGPUs(1),
			WithTopologyMode("numa-strict"), WithAnnotation(apis.AnnotationIncludeTypes, "V100")),
		NewPod(persistentPodPrefix+"claim", withWholeGPUChecker(1, unlimitedSeconds), withClaim(1),
			WithTopologyMode("numa")),
	}
}

// generateScenario returns a random scenario, whose pod name ends in podIndex.
func generateScenario(podIndex int, random *rand.Rand) podScenario {
	terminationModes := []terminationMode{
		runToCompletion, runToCompletion, runToCompletion, deleteGracefully, deleteImmediately, deleteAfterRestart,
	}
	termination := terminationModes[random.IntN(len(terminationModes))]
	runSeconds := 2 * random.Float64()
	exitCode := 0
	switch termination {
	case deleteGracefully, deleteImmediately:
		runSeconds = unlimitedSeconds
	case deleteAfterRestart:
		exitCode = 1
	case runToCompletion:
	}
	variants := listPodVariants(runSeconds, exitCode, 1+random.IntN(4))
	variant := variants[random.IntN(len(variants))]
	pod := NewPod(fmt.Sprint(variant.namePrefix, "-", podIndex), variant.options...)
	return podScenario{pod: pod, termination: termination}
}

type podVariant struct {
	namePrefix string
	options    []Option
}

// listPodVariants returns every type of GPU request. runSeconds and exitCode apply to the app containers.
// shareCount applies to the first of the two variants that share a GPU.
func listPodVariants(runSeconds float64, exitCode, shareCount int) []podVariant {
	expectShares := func(gpuCount, shareCount int) Option {
		return withChecker(checkerOptions{
			gpuCount:   gpuCount,
			shareCount: shareCount,
			runSeconds: runSeconds,
			exitCode:   exitCode,
		})
	}
	expectGPUs := func(gpuCount int) Option { return expectShares(gpuCount, sharesPerGPU) }
	return []podVariant{
		{"no-gpu", []Option{expectGPUs(0)}},
		{"one-gpu", []Option{expectGPUs(1), WithGPUs(1)}},
		{"link", []Option{expectGPUs(2), WithGPUs(2), WithTopologyMode("link")}},
		{"link-strict", []Option{expectGPUs(2), WithGPUs(2), WithTopologyMode("link-strict")}},
		{"numa-strict", []Option{expectGPUs(3), WithGPUs(3), WithTopologyMode("numa-strict")}},
		{"exclusive", []Option{expectGPUs(1), WithGPUs(1), WithTopologyMode("numa"), WithGuaranteedQoS("1", "64Mi")}},
		{"nic", []Option{expectGPUs(1), WithGPUs(1), WithAnnotation(apis.AnnotationNIC, "near-strict")}},
		{"init", []Option{
			expectGPUs(1), WithGPUs(1),
			WithInitContainer("init"), WithGPUs(2), withWholeGPUChecker(2, 0),
		}},
		{"sidecar", []Option{
			expectGPUs(1), WithGPUs(1),
			WithSidecar("sidecar"), WithGPUs(1), withWholeGPUChecker(1, unlimitedSeconds),
		}},
		{"multi-container", []Option{
			expectGPUs(1), WithGPUs(1),
			WithContainer("second"), WithGPUs(1), expectGPUs(1),
			WithContainer("no-gpu"), expectGPUs(0),
		}},
		{"share", []Option{expectShares(1, shareCount), withShares(shareCount)}},
		{"share", []Option{expectShares(1, 4), withShares(4), WithTopologyMode("numa")}},
		{"claim", []Option{expectGPUs(1), withClaim(1)}},
		{"claim", []Option{
			expectGPUs(2), withClaim(2), WithTopologyMode("link"), WithAnnotation(apis.AnnotationNIC, "near"),
		}},
		{"claim", []Option{expectGPUs(2), withClaim(2), WithTopologyMode("numa"), WithGuaranteedQoS("1", "64Mi")}},
	}
}
