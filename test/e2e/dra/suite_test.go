// Package dra tests the DRA driver on three nodes with simulated GPUs.
package dra

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/loader"
)

const (
	// nvlinkNode has four pairs of GPUs with NVLink bridges, and no NIC.
	nvlinkNode = "nvlink"
	// nicNode has no NVLink. GPUs 2 and 3 are local to mlx5_0 and mlx5_1; GPUs 0 and 1 are remote from both.
	nicNode = "nic"
	// singleGPUNode has one GPU and no NIC.
	singleGPUNode = "single-gpu"

	// reasonPrepareFailed is the reason of kubelet's Event when NodePrepareResources fails.
	reasonPrepareFailed = "FailedPrepareDynamicResources"
	// podClaimName is the name under which the test pods reference their ResourceClaim.
	podClaimName = "gpus"
)

var suite framework.Suite

func TestMain(m *testing.M) {
	nodes := []cluster.NodeOptions{
		{Name: nvlinkNode, Machine: "bridge-pairs"},
		{Name: nicNode, Machine: "testdata/nic-local.txt"},
		{Name: singleGPUNode, Machine: "testdata/one-gpu.txt"},
	}
	suite.Run(m, cluster.Options{Nodes: nodes}, "api=dra", "machine="+cluster.MachineFile, "nics={mlx5_*}")
}

type draFixture struct{ *framework.Fixture }

// setUpTest waits until every node publishes all its GPUs, because the previous test may have just restored one.
func setUpTest(t *testing.T) draFixture {
	fixture := draFixture{suite.NewFixture(t)}
	for _, node := range fixture.Nodes {
		machine, err := loader.Load(node.ResolvePath(cluster.MachineFile), nil)
		require.NoError(t, err)
		fixture.waitForDevices(node.Name, len(machine.GPUs))
	}
	return fixture
}

func (f draFixture) getNodeMachine(nodeName string) *topology.Machine {
	return f.GetMachine(f.GetNode(nodeName))
}

// probeRunningPod waits until the named pod is running, and returns the probe report of its first container.
func (f draFixture) probeRunningPod(name string) apis.ProbeReport {
	f.Helper()
	f.WaitForPodRunning(name)
	return f.ProbeContainer(name)
}

// waitForDevices waits until the node's ResourceSlices list expectedCount devices, and returns them by GPU index.
func (f draFixture) waitForDevices(nodeName string, expectedCount int) map[int]resourceapi.Device {
	f.Helper()
	options := metav1.ListOptions{FieldSelector: resourceapi.ResourceSliceSelectorNodeName + "=" + nodeName}
	var devices map[int]resourceapi.Device
	f.WaitUntil(fmt.Sprintf("node %s publishes %d devices", nodeName, expectedCount), func(ctx context.Context) error {
		list, err := f.Client.ResourceV1().ResourceSlices().List(ctx, options)
		if err != nil {
			return err
		}
		devices = map[int]resourceapi.Device{}
		for _, slice := range list.Items {
			for _, device := range slice.Spec.Devices {
				devices[int(*device.Attributes["index"].IntValue)] = device
			}
		}
		return framework.CheckCondition(len(devices) == expectedCount, "the node publishes %d devices", len(devices))
	})
	return devices
}

// createClaim creates a ResourceClaim with one request, named gpu-<index>, for each of gpuIndexes.
func (f draFixture) createClaim(name string, gpuIndexes ...int) *resourceapi.ResourceClaim {
	f.Helper()
	claim := &resourceapi.ResourceClaim{Name: name}
	for _, index := range gpuIndexes {
		expression := fmt.Sprintf("device.attributes[%q].index == %d", apis.DriverName, index)
		selector := resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourceapi.DeviceRequest{
			Name: fmt.Sprint("gpu-", index),
			Exactly: &resourceapi.ExactDeviceRequest{
				DeviceClassName: "gpu." + apis.DriverName,
				Selectors:       []resourceapi.DeviceSelector{selector},
			},
		})
	}
	claim, err := f.Client.ResourceV1().ResourceClaims(f.Namespace).Create(f.Context(), claim, metav1.CreateOptions{})
	require.NoError(f, err)
	return claim
}

// createAllocatedClaim creates a ResourceClaim for one GPU and writes deviceName into its status, as a scheduler with
// a stale ResourceSlice would.
func (f draFixture) createAllocatedClaim(name, nodeName, deviceName string) {
	f.Helper()
	claim := f.createClaim(name, 0)
	claim.Status.Allocation = &resourceapi.AllocationResult{
		// If the timestamp is unset, the scheduler of Kubernetes 1.37 tries to add it to the immutable allocation.
		AllocationTimestamp: new(metav1.Now()),
		Devices: resourceapi.DeviceAllocationResult{
			Results: []resourceapi.DeviceRequestAllocationResult{
				{Request: "gpu-0", Driver: apis.DriverName, Pool: nodeName, Device: deviceName},
			},
		},
	}
	_, err := f.Client.ResourceV1().ResourceClaims(f.Namespace).UpdateStatus(f.Context(), claim, metav1.UpdateOptions{})
	require.NoError(f, err)
	// The claim lacks the scheduler's finalizer, so the ResourceClaim controller never deallocates it.
	f.Cleanup(func() { f.RunKubectl("", "delete", "resourceclaim", name) })
}

// withClaim gives the current container all devices of the named ResourceClaim.
func withClaim(claimName string) Option { return withClaimRequest(claimName, "") }

// withClaimRequest gives the current container the devices of one request of the named ResourceClaim.
func withClaimRequest(claimName, requestName string) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: podClaimName, ResourceClaimName: &claimName}}
		(*current).Resources.Claims = []v1.ResourceClaim{{Name: podClaimName, Request: requestName}}
	}
}

// withClaimTemplate gives the current container all devices of a claim generated from the named template.
func withClaimTemplate(templateName string) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: podClaimName, ResourceClaimTemplateName: &templateName}}
		(*current).Resources.Claims = []v1.ResourceClaim{{Name: podClaimName}}
	}
}
