package nri

import (
	"regexp"
	"slices"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
)

// externalGPUDevicePattern matches the CDI device names that NVIDIA's DRA driver and device plugin use for GPUs.
var externalGPUDevicePattern = regexp.MustCompile(`^(k8s\.gpu\.nvidia\.com/|[^=]*nvidia\.com/gpu=)`)

func isExternalGPUDevice(device *api.CDIDevice) bool {
	return externalGPUDevicePattern.MatchString(device.GetName())
}

// isStaticPod reports whether kubelet read the pod from a source other than the API server.
func isStaticPod(pod *api.PodSandbox) bool {
	source, found := pod.GetAnnotations()[configSourceAnnotation]
	return found && source != "api"
}

// formatPodKey returns namespace/name.
func formatPodKey(pod *api.PodSandbox) string { return pod.GetNamespace() + "/" + pod.GetName() }

func convertContainer(pod *api.PodSandbox, container *api.Container) allocation.Container {
	resources := container.GetLinux().GetResources()
	converted := allocation.Container{
		ID:     container.GetId(),
		Name:   container.GetName(),
		PodUID: types.UID(pod.GetUid()),
		Limits: convertLimits(resources),
		CPUs:   resources.GetCpu().GetCpus(),
		Mems:   resources.GetCpu().GetMems(),
	}
	if slices.ContainsFunc(container.GetCDIDevices(), isExternalGPUDevice) {
		converted.ExternalPodKey = formatPodKey(pod)
	}
	return converted
}

// convertRuntimeContainers converts the pods and containers of a Synchronize request.
func convertRuntimeContainers(pods []*api.PodSandbox, containers []*api.Container) []allocation.RuntimeContainer {
	podsByID := make(map[string]*api.PodSandbox, len(pods))
	for _, pod := range pods {
		podsByID[pod.GetId()] = pod
	}
	converted := make([]allocation.RuntimeContainer, len(containers))
	for i, container := range containers {
		pod := podsByID[container.GetPodSandboxId()]
		// containerd omits a sandbox whose state is unknown, but still lists its containers.
		if pod == nil {
			pod = buildSandboxFromLabels(container.GetLabels())
		}
		converted[i] = allocation.RuntimeContainer{
			Container: convertContainer(pod, container),
			Namespace: pod.GetNamespace(),
			PodName:   pod.GetName(),
			Starting:  container.GetState() == api.ContainerState_CONTAINER_CREATED,
			IsStatic:  isStaticPod(pod),
		}
		parseAllocationAnnotation(container, &converted[i])
	}
	return converted
}

// buildSandboxFromLabels returns a sandbox with the pod identity from the labels that kubelet sets on a container.
func buildSandboxFromLabels(labels map[string]string) *api.PodSandbox {
	return &api.PodSandbox{
		Uid:       labels["io.kubernetes.pod.uid"],
		Namespace: labels["io.kubernetes.pod.namespace"],
		Name:      labels["io.kubernetes.pod.name"],
	}
}

// convertLimits inverts kubelet's conversion of requests and limits to cgroup settings. The pod spec is
// not used, because during an in-place resize it has values that kubelet has not admitted yet.
func convertLimits(resources *api.LinuxResources) allocation.Limits {
	const sharesPerCPU = 1024
	cpu := resources.GetCpu()
	limits := allocation.Limits{
		MilliCPU:  int((cpu.GetShares().GetValue()*1000 + sharesPerCPU/2) / sharesPerCPU),
		MemoryMiB: int(max(0, resources.GetMemory().GetLimit().GetValue()) >> 20),
	}
	quota := cpu.GetQuota().GetValue()
	period := cpu.GetPeriod().GetValue()
	if quota > 0 && period > 0 {
		limits.MilliCPULimit = int(quota * 1000 / int64(period))
	}
	return limits
}

func convertCPUSetUpdates(updates []allocation.CPUSetUpdate) []*api.ContainerUpdate {
	converted := make([]*api.ContainerUpdate, len(updates))
	for i, update := range updates {
		// The update of an exiting container fails. IgnoreFailure prevents that from failing the other updates.
		converted[i] = &api.ContainerUpdate{ContainerId: update.ID, IgnoreFailure: true}
		converted[i].SetLinuxCPUSetCPUs(update.CPUs)
		converted[i].SetLinuxCPUSetMems(update.Mems)
	}
	return converted
}
