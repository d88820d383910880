package scheduling

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// exampleVerifier applies the manifest manifests/examples/<name>.yaml and asserts where its pods are scheduled.
type exampleVerifier func(fixture schedulingFixture, name string)

func TestExamplesAreScheduledAsDocumented(t *testing.T) {
	verifiers := map[string]exampleVerifier{
		"binpack":          verifyBinpack,
		"dedicated-pool":   verifyDedicatedPool,
		"keep-apart":       verifyPodAntiAffinity,
		"link":             newNUMALocalVerifier(2),
		"min-memory":       newRequiredNodeVerifier(h100Node, 1),
		"model-excluded":   newRequiredNodeVerifier(t4Node, 1),
		"model-preferred":  verifyPreferredModel,
		"model-required":   newRequiredNodeVerifier(h100Node, 2),
		"near-nic":         newRequiredNodeVerifier(h100Node, 2),
		"numa":             newNUMALocalVerifier(4),
		"nvlink-required":  newRequiredNodeVerifier(h100Node, 4),
		"same-node":        verifyPodAffinity,
		"share":            verifyShare,
		"spread":           verifySpread,
		"tenant-isolation": verifyTenantIsolation,
		"zone":             newRequiredNodeVerifier(t4Node, 1),
	}
	paths, err := filepath.Glob("../../../manifests/examples/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".yaml")
		if strings.HasPrefix(name, "dra-") { // tested in package dra
			continue
		}
		t.Run(name, func(t *testing.T) {
			require.Contains(t, verifiers, name, "every example requires a verifier")
			verifiers[name](setUpTest(t), name)
		})
	}
}

func (f schedulingFixture) applyExample(name string) {
	f.Helper()
	f.RunKubectl("", "apply", "-f", cluster.GetExamplePath(name))
}

// newRequiredNodeVerifier verifies that the example is unschedulable while nodeName is cordoned, and afterwards runs
// there with gpuCount GPUs.
func newRequiredNodeVerifier(nodeName string, gpuCount int) exampleVerifier {
	return func(fixture schedulingFixture, name string) {
		fixture.RunKubectl("", "cordon", nodeName)
		fixture.applyExample(name)
		fixture.WaitForPodUnschedulable(name)
		fixture.RunKubectl("", "uncordon", nodeName)
		assert.Equal(fixture, nodeName, fixture.waitForNodeName(name))
		assert.Len(fixture, fixture.ProbeContainer(name).GPUs, gpuCount)
	}
}

// newNUMALocalVerifier verifies that the example receives gpuCount GPUs on one NUMA node, and that node's CPUs.
func newNUMALocalVerifier(gpuCount int) exampleVerifier {
	return func(fixture schedulingFixture, name string) {
		fixture.StartPod("pcie-filler", WithHostnameSelector(pcieNode), WithGPUs(2))
		// Exclude t4Node, whose only set of four GPUs spans two NUMA nodes.
		fixture.CreatePod("t4-filler", WithHostnameSelector(t4Node), WithGPUs(4))
		fixture.waitForAllocatedGPUs(t4Node, 4)
		fixture.applyExample(name)
		machine := fixture.getNodeMachine(fixture.waitForNodeName(name))
		report := fixture.ProbeContainer(name)
		require.Len(fixture, report.GPUs, gpuCount)
		assert.Len(fixture, machine.ListNUMANodeIDs(topology.NewGPUSet(report.GPUs...)), 1)
		assert.Equal(fixture, machine.GPUs[report.GPUs[0]].CPUs.String(), report.CPUs)
	}
}

func verifyPreferredModel(fixture schedulingFixture, name string) {
	// Without the model preference, bin packing would select h100Node.
	fixture.StartPod("h100-filler", WithHostnameSelector(h100Node), WithGPUs(7))
	fixture.waitForAllocatedGPUs(h100Node, 7)
	fixture.applyExample(name)
	assert.Equal(fixture, t4Node, fixture.waitForNodeName(name))
	fixture.DeletePod(name)

	fixture.StartPod("t4-filler", WithHostnameSelector(t4Node), WithGPUs(4))
	fixture.applyExample(name)
	assert.NotEqual(fixture, t4Node, fixture.waitForNodeName(name))
}

func verifyPodAffinity(fixture schedulingFixture, name string) {
	fixture.applyExample(name)
	assert.Equal(fixture, fixture.waitForNodeName("server"), fixture.waitForNodeName("worker"))
}

func verifyPodAntiAffinity(fixture schedulingFixture, name string) {
	fixture.applyExample(name)
	assert.NotEqual(fixture, fixture.waitForNodeName("heavy-1"), fixture.waitForNodeName("heavy-2"))
}

func verifyDedicatedPool(fixture schedulingFixture, name string) {
	fixture.RunKubectl("", "label", "node", pcieNode, "pool=research")
	fixture.RunKubectl("", "taint", "node", pcieNode, "pool=research:NoSchedule", "nvidia.com/gpu=present:NoSchedule")
	defer fixture.RunKubectl("", "taint", "node", pcieNode, "pool-", "nvidia.com/gpu-")
	fixture.CreatePod("no-toleration", WithHostnameSelector(pcieNode), WithGPUs(1))
	fixture.applyExample(name)
	assert.Equal(fixture, pcieNode, fixture.waitForNodeName(name))
	fixture.WaitForPodUnschedulable("no-toleration")
}

func verifyTenantIsolation(fixture schedulingFixture, name string) {
	otherTenant := fixture.NewNamespace()
	otherTenant.CreatePod("on-h100", WithHostnameSelector(h100Node), WithGPUs(1))
	otherTenant.StartPod("on-t4", WithHostnameSelector(t4Node), WithGPUs(1))
	fixture.applyExample(name)
	assert.Equal(fixture, pcieNode, fixture.waitForNodeName(name))

	otherTenant.CreatePod("on-pcie", WithHostnameSelector(pcieNode), WithGPUs(1))
	otherTenant.StartPod("no-gpu", WithHostnameSelector(pcieNode))
	fixture.StartPod("same-tenant", WithHostnameSelector(pcieNode), WithGPUs(1))
	otherTenant.WaitForPodUnschedulable("on-pcie")
}

func verifyBinpack(fixture schedulingFixture, name string) {
	fixture.StartPod("pcie-filler", WithHostnameSelector(pcieNode), WithGPUs(5))
	fixture.waitForAllocatedGPUs(pcieNode, 5)
	fixture.applyExample(name)
	assert.Equal(fixture, pcieNode, fixture.waitForNodeName(name))
}

func verifySpread(fixture schedulingFixture, name string) {
	fixture.CreatePod("t4-filler", WithHostnameSelector(t4Node), WithGPUs(2))
	fixture.CreatePod("pcie-filler", WithHostnameSelector(pcieNode), WithGPUs(5))
	fixture.waitForAllocatedGPUs(t4Node, 2)
	fixture.waitForAllocatedGPUs(pcieNode, 5)
	fixture.applyExample(name)
	assert.Equal(fixture, h100Node, fixture.waitForNodeName(name))
}

func verifyShare(fixture schedulingFixture, name string) {
	fixture.applyExample(name)
	assert.Len(fixture, fixture.ProbeContainer(name).GPUs, 1)
}

// vgpuManagerPodFormat has the fields of the two pods in vgpu-manager's topology guide.
// Its arguments are the topology mode and the image.
const vgpuManagerPodFormat = `apiVersion: v1
kind: Pod
metadata:
  name: %[1]s-pod-example
  annotations:
    nvidia.com/device-topology-mode: %[1]s
spec:
  schedulerName: vgpu-scheduler
  containers:
    - name: default
      image: %[2]s
      command: ["sleep", "9999999"]
      resources:
        limits:
          cpu: 2
          memory: 4Gi
          nvidia.com/vgpu-number: 2
          nvidia.com/vgpu-memory: 10000
`

func TestVGPUManagerManifestsRunUnmodified(t *testing.T) {
	fixture := setUpTest(t)
	for _, mode := range []string{"numa", "link"} {
		fixture.RunSubtest(mode, func(t *testing.T, subtestFixture *framework.Fixture) {
			fixture := schedulingFixture{subtestFixture}
			manifest := fmt.Sprintf(vgpuManagerPodFormat, mode, cluster.ToolboxImage)
			podName := mode + "-pod-example"
			fixture.RunKubectl(manifest, "apply", "-f", "-")
			machine := fixture.getNodeMachine(fixture.waitForNodeName(podName))
			gpus := fixture.ProbeContainer(podName).GPUs
			require.Len(t, gpus, 2)
			// GPUs 0 and 1 are an optimal pair on each of the three machines.
			assert.Equal(t, machine.Paths[0][1].Link(), machine.Paths[gpus[0]][gpus[1]].Link())
			assert.True(t, machine.IsSameNUMANode(gpus[0], gpus[1]))
			// Applying the manifest again must succeed, although admission has mutated the pod.
			assert.Contains(t, fixture.RunKubectl(manifest, "apply", "-f", "-"), podName)
		})
	}
}
