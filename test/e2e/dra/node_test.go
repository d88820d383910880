package dra

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func (f draFixture) setAPILabel(nodeName string, api apis.API) {
	f.Helper()
	f.RunKubectl("", "label", "node", nodeName, "--overwrite", apis.LabelAPI+"="+api.String())
}

// waitForBlockedAPISwitch waits until the node reports that running pods block its switch to api, and advertises
// neither extended resources nor DRA devices.
func (f draFixture) waitForBlockedAPISwitch(nodeName string, api apis.API) {
	f.Helper()
	reason := "the change to api: " + api.String() + " waits"
	f.WaitForEvent(nodeName, reason)
	f.WaitForNodeUnavailable(nodeName, reason)
	f.waitForDevices(nodeName, 0)
}

// The node has one GPU, so advertising it through both APIs at any moment would run both pods on it.
func TestAPISwitchWaitsForPodsOfPreviousAPI(t *testing.T) {
	fixture := setUpTest(t)
	defer fixture.setAPILabel(singleGPUNode, apis.APIDRA)
	fixture.createClaim("first-claim", 0)
	fixture.CreatePod("extended-resource", WithHostnameSelector(singleGPUNode), WithGPUs(1))
	fixture.StartPod("first-claim", WithHostnameSelector(singleGPUNode), withClaim("first-claim"))
	fixture.WaitForPodUnschedulable("extended-resource")

	fixture.setAPILabel(singleGPUNode, apis.APIResources)
	fixture.waitForBlockedAPISwitch(singleGPUNode, apis.APIResources)
	fixture.WaitForPodUnschedulable("extended-resource")
	assert.Equal(t, []int{0}, fixture.ProbeContainer("first-claim").GPUs)
	fixture.DeletePod("first-claim")
	assert.Equal(t, []int{0}, fixture.probeRunningPod("extended-resource").GPUs)

	fixture.createClaim("second-claim", 0)
	fixture.CreatePod("second-claim", WithHostnameSelector(singleGPUNode), withClaim("second-claim"))
	fixture.WaitForPodUnschedulable("second-claim")
	fixture.setAPILabel(singleGPUNode, apis.APIDRA)
	fixture.waitForBlockedAPISwitch(singleGPUNode, apis.APIDRA)
	fixture.WaitForPodUnschedulable("second-claim")
	assert.Equal(t, []int{0}, fixture.ProbeContainer("extended-resource").GPUs)
	fixture.DeletePod("extended-resource")
	assert.Equal(t, []int{0}, fixture.probeRunningPod("second-claim").GPUs)
	fixture.WaitForAllocatable(singleGPUNode, apis.ResourceVGPUNumber, 0)
}

// The scheduler accounts for DRA devices and extended resources separately, so it binds a pod whose claim was
// allocated before the API switch. The agent must reject that claim.
func TestPrepareRejectsGPUAllocatedAsExtendedResource(t *testing.T) {
	fixture := setUpTest(t)
	devices := fixture.waitForDevices(singleGPUNode, 1)
	fixture.createAllocatedClaim("claim", singleGPUNode, devices[0].Name)
	fixture.setAPILabel(singleGPUNode, apis.APIResources)
	defer fixture.setAPILabel(singleGPUNode, apis.APIDRA)
	fixture.StartPod("extended-resource", WithHostnameSelector(singleGPUNode), WithGPUs(1))
	fixture.CreatePod("claim", WithHostnameSelector(singleGPUNode), withClaim("claim"))
	message := fixture.WaitForEvent("claim", reasonPrepareFailed)
	assert.Contains(t, message, "is still allocated to pod "+fixture.Namespace+"/extended-resource")
	fixture.AssertNeverStarted("claim")
	assert.Equal(t, []int{0}, fixture.ProbeContainer("extended-resource").GPUs)
	fixture.DeleteWorkloads()
}

func TestResourceSliceWithSixteenGPUs(t *testing.T) {
	fixture := setUpTest(t)
	restoreMachine := fixture.EditMachine(fixture.GetNode(singleGPUNode), func(machine *topology.Machine) {
		*machine = *presets.NewMachine("dgx2")
	})
	defer restoreMachine()
	lastDevice := fixture.waitForDevices(singleGPUNode, 16)[15]
	assert.Equal(t, "mlx5_7", *lastDevice.Attributes["nearestNIC"].StringValue)
	assert.EqualValues(t, 6, *lastDevice.Attributes["nvlinkWidth"].IntValue)
	assert.Equal(t, "32Gi", new(lastDevice.Capacity["memory"].Value).String())
}
