package podinfo

import (
	"errors"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// Container is a container that requests GPUs through resource limits or ResourceClaims.
type Container struct {
	Name string
	// IsInit is true for an init container that exits before the next container starts, and false for a sidecar.
	IsInit bool
	// GPUCount is the number of GPUs in the container's limits. It excludes GPUs from Claims.
	GPUCount int
	// MemoryMiB is the apis.ResourceVGPUMemory limit, which applies to each GPU.
	MemoryMiB int
	// Cores is the apis.ResourceVGPUCores limit, which applies to each GPU.
	Cores int
	// WholeGPUs is true if the container cannot use a share: it has no memory limit, or it requests apis.ResourceGPU.
	WholeGPUs bool
	Claims    []Claim
}

// Claim is a container's reference to a ResourceClaim in the pod's namespace.
type Claim struct {
	// Name is the name of the ResourceClaim object.
	Name string
	// Request is the name of one request in the claim, or empty for all of its requests.
	Request string
}

// parseContainers returns the containers that request GPUs or have invalid GPU limits,
// in start order. The list is complete even if the error is not nil.
func parseContainers(pod *v1.Pod, serveNvidiaGPU bool) ([]Container, error) {
	var containers []Container
	var errs []error
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		limits := spec.Resources.Limits
		nvidiaGPUCount := getLimit(limits, apis.ResourceGPU)
		memoryMiB := getLimit(limits, apis.ResourceVGPUMemory)
		isRestartable := spec.RestartPolicy != nil && *spec.RestartPolicy == v1.ContainerRestartPolicyAlways
		container := Container{
			Name:      spec.Name,
			IsInit:    i < len(pod.Spec.InitContainers) && !isRestartable,
			GPUCount:  max(getLimit(limits, apis.ResourceVGPUNumber), nvidiaGPUCount),
			MemoryMiB: memoryMiB,
			Cores:     getLimit(limits, apis.ResourceVGPUCores),
			WholeGPUs: memoryMiB == 0 || nvidiaGPUCount > 0,
			Claims:    resolveClaims(pod, spec.Resources.Claims),
		}
		err := container.validateLimits(limits, serveNvidiaGPU)
		if err != nil {
			errs = append(errs, fmt.Errorf("container %s: %w", container.Name, err))
		}
		if err != nil || container.GPUCount != 0 || len(container.Claims) > 0 {
			containers = append(containers, container)
		}
	}
	return containers, errors.Join(errs...)
}

func getLimit(limits v1.ResourceList, name v1.ResourceName) int {
	return int(limits.Name(name, "").Value())
}

func (c Container) validateLimits(limits v1.ResourceList, serveNvidiaGPU bool) error {
	// Quantity.Value overflows silently: 1e19 becomes 0, which would start the container without GPUs.
	for _, name := range []v1.ResourceName{
		apis.ResourceVGPUNumber, apis.ResourceGPU, apis.ResourceVGPUMemory, apis.ResourceVGPUCores,
	} {
		if limit := limits[name]; limit.CmpInt64(math.MaxInt32) > 0 {
			return fmt.Errorf("%s is %s, which is more than any node has: reduce the limit", name, &limit)
		}
	}
	_, hasGPUCountLimit := limits[apis.ResourceVGPUNumber]
	switch {
	case getLimit(limits, apis.ResourceGPU) > 0 && !serveNvidiaGPU:
		return fmt.Errorf("%s is not enabled on this node: request %s, or set the chart value serveNvidiaGPU to true",
			apis.ResourceGPU, apis.ResourceVGPUNumber)
	case c.GPUCount == 0 && !hasGPUCountLimit && c.MemoryMiB+c.Cores > 0:
		return fmt.Errorf("%s or %s is set without a GPU count: add the limit %s",
			apis.ResourceVGPUMemory, apis.ResourceVGPUCores, apis.ResourceVGPUNumber)
	case c.GPUCount > 0 && c.Cores > 100:
		return fmt.Errorf("%s is %d, but it is a percentage of each GPU: use at most 100",
			apis.ResourceVGPUCores, c.Cores)
	}
	return nil
}

// resolveClaims maps a container's pod-local claim names to ResourceClaim names. The name
// of a claim that is generated from a ResourceClaimTemplate is only in the pod's status.
func resolveClaims(pod *v1.Pod, references []v1.ResourceClaim) []Claim {
	var claims []Claim
	for _, reference := range references {
		for _, podClaim := range pod.Spec.ResourceClaims {
			if podClaim.Name == reference.Name && podClaim.ResourceClaimName != nil {
				claims = append(claims, Claim{Name: *podClaim.ResourceClaimName, Request: reference.Request})
			}
		}
		for _, status := range pod.Status.ResourceClaimStatuses {
			if status.Name == reference.Name && status.ResourceClaimName != nil {
				claims = append(claims, Claim{Name: *status.ResourceClaimName, Request: reference.Request})
			}
		}
	}
	return claims
}

// FindContainerIndex returns the index in Containers of the named container, or -1 if it requests no GPU.
func (p *Pod) FindContainerIndex(name string) int {
	return slices.IndexFunc(p.Containers, func(container Container) bool { return container.Name == name })
}

// UsesClaim reports whether any container references the ResourceClaim namespace/name.
func (p *Pod) UsesClaim(namespace, name string) bool {
	return p.Namespace == namespace && slices.ContainsFunc(p.Containers, func(container Container) bool {
		return slices.ContainsFunc(container.Claims, func(claim Claim) bool { return claim.Name == name })
	})
}

// CanRunConcurrently reports whether two different elements of Containers can run at the same time.
func (p *Pod) CanRunConcurrently(firstIndex, secondIndex int) bool {
	return firstIndex != secondIndex && !p.Containers[min(firstIndex, secondIndex)].IsInit
}

// ComputePeak returns the largest sum of getAmount over the containers that run
// concurrently. getAmount takes an index into Containers.
func (p *Pod) ComputePeak(getAmount func(containerIndex int) int) int {
	var peak, runningTotal int
	for i, container := range p.Containers {
		amount := getAmount(i)
		peak = max(peak, runningTotal+amount)
		if !container.IsInit {
			runningTotal += amount
		}
	}
	return peak
}

// GetPeakGPUCount returns the pod's effective GPU request, which the scheduler
// counts against the node. GPUs from ResourceClaims are not included.
func (p *Pod) GetPeakGPUCount() int {
	return p.ComputePeak(func(i int) int { return p.Containers[i].GPUCount })
}
