package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// startPodWithGPUMemory starts a pod with a nvidia.com/vgpu-memory limit of memoryMiB, and returns its GPUs.
func (f nodeFixture) startPodWithGPUMemory(name, memoryMiB string, options ...Option) topology.GPUSet {
	f.Helper()
	f.StartPod(name, append(options, WithLimit(apis.ResourceVGPUMemory, memoryMiB))...)
	return f.probeGPUs(name)
}

func TestSharingOffAllocatesWholeGPUForMemoryLimit(t *testing.T) {
	fixture := setUpTest(t)
	fixture.CreatePod("too-large", WithLimit(apis.ResourceVGPUMemory, "40000"))
	fixture.StartPod("first", WithLimit(apis.ResourceVGPUMemory, "1000"))
	fixture.StartPod("second", WithLimit(apis.ResourceVGPUMemory, "1000"))
	assert.Equal(t, 2, (fixture.probeGPUs("first") | fixture.probeGPUs("second")).Len())
	fixture.WaitForPodUnschedulable("too-large")
}

func TestSharingTrustedAppliesPoliciesWithoutOvercommit(t *testing.T) {
	fixture := setUpTest(t, "sharing=trusted")
	fixture.WaitForPolicy(NewPod("dry-run", WithGPUs(1)), apis.ResourceWholeGPUs)
	pair := fixture.startPodWithGPUMemory("pair", "20000", WithGPUs(2), WithTopologyMode("link"))
	assert.Equal(t, "NV2", fixture.getLinkName(pair))
	binpacked := fixture.startPodWithGPUMemory("binpacked", "12000")
	assert.True(t, binpacked.IsSubsetOf(pair))
	spread := fixture.startPodWithGPUMemory("spread", "2000", WithAnnotation(apis.AnnotationDevicePolicy, "spread"))
	assert.Zero(t, spread&pair)
	isolated := fixture.startPodWithGPUMemory("isolated", "1000", WithAnnotation(apis.AnnotationIsolation, "gpu"))
	assert.Zero(t, isolated&(pair|spread))
	fixture.StartPod("whole", WithGPUs(4))
	assert.Equal(t, fixture.machine.AllGPUs()&^(pair|spread|isolated), fixture.probeGPUs("whole"))

	fixture.CreatePod("another-whole", WithGPUs(1))
	assert.Equal(t, spread, fixture.startPodWithGPUMemory("filler", "30000"))
	// 14,304 MiB are free in total, but at most 12,768 MiB on one GPU.
	fixture.CreatePod("too-large", WithLimit(apis.ResourceVGPUMemory, "13000"))
	fixture.WaitForPodUnschedulable("another-whole")
	fixture.WaitForPodUnschedulable("too-large")
}

// Simulated GPUs have no driver, so the OCI hook that sets the memory limit always fails.
func TestSharingEnforcedFailsContainerWithoutMemoryLimit(t *testing.T) {
	fixture := setUpTest(t, "sharing=enforced")
	fixture.CreatePod("share", WithLimit(apis.ResourceVGPUMemory, "1000"), WithRestartPolicyNever(),
		WithCommand("gpu-affinity", "probe"))
	pod := fixture.WaitForPodFailed("share")
	assert.Contains(t, pod.Status.ContainerStatuses[0].State.Terminated.Message, "cannot limit GPU memory")
	assert.NotContains(t, fixture.RunKubectl("", "logs", "share"), "GPUs", "the container's command must not run")
	fixture.StartPod("whole", WithGPUs(8))
}
