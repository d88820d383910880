package nri_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nri"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestAdjustmentWithGPUsAndExclusiveCPUs(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, nri.Options{})
	adjustment := fixture.createMainContainer(allocationtest.NewPinnedPod("a", 2, 2))

	expectedDevices := []string{cdi.FormatGPUDevice(fixture.getUUID(0)), cdi.FormatGPUDevice(fixture.getUUID(1))}
	assert.Equal(t, expectedDevices, listCDIDevices(adjustment))
	assert.Equal(t, []string{"CUDA_DEVICE_ORDER=PCI_BUS_ID"}, listEnv(adjustment))
	assert.Equal(t, "0,24", adjustment.GetLinux().GetResources().GetCpu().GetCpus())
	expectedAnnotation := fmt.Sprintf(`{"version":1,"container":"a","gpus":[%q,%q],"exclusiveCPUs":true}`,
		fixture.getUUID(0), fixture.getUUID(1))
	assert.JSONEq(t, expectedAnnotation, adjustment.GetAnnotations()[apis.AnnotationAllocation])
	assert.Empty(t, adjustment.GetHooks().GetCreateRuntime())
	assert.Regexp(t, `GPUsAssigned container main: GPUs 0,1 .*exclusive CPUs 0,24`, fixture.receiveEvent())
}

func TestAdjustmentDisablesVisibleDevices(t *testing.T) {
	const (
		allDevicesEnv  = "NVIDIA_VISIBLE_DEVICES=all"
		voidDevicesEnv = "NVIDIA_VISIBLE_DEVICES=void"
	)
	options := nri.Options{MonitoringNamespaces: []string{"dcgm"}}
	testCases := []struct {
		name            string
		namespace       string
		env             []string
		expectVoid      bool
		expectedDevices []string
	}{
		{name: "all GPUs", env: []string{allDevicesEnv}, expectVoid: true},
		{name: "GPU index", env: []string{"NVIDIA_VISIBLE_DEVICES=0"}, expectVoid: true},
		{
			name:            "pod spec overrides image",
			env:             []string{voidDevicesEnv, allDevicesEnv},
			expectVoid:      true,
			expectedDevices: []string{cdi.NoGPUsDevice},
		},
		{name: "legacy CUDA image", env: []string{"CUDA_VERSION=8.0"}, expectVoid: true},
		{
			name:       "legacy CUDA image with empty value",
			env:        []string{"CUDA_VERSION=8.0", "NVIDIA_VISIBLE_DEVICES="},
			expectVoid: true,
		},
		{name: "no NVIDIA variable", env: []string{"PATH=/bin"}},
		{name: "monitoring namespace", namespace: "dcgm", env: []string{allDevicesEnv}},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, options)
			adjustment := fixture.createMainContainer(newCPUPod("a").WithNamespace(testCase.namespace), testCase.env...)
			assert.Equal(t, testCase.expectedDevices, listCDIDevices(adjustment))
			assert.Equal(t, testCase.expectVoid, slices.Contains(listEnv(adjustment), voidDevicesEnv))
		})
	}

	t.Run("container without GPUs in a GPU pod", func(t *testing.T) {
		fixture := newConnectedFixture(t, "t4-4", allocation.Config{}, options)
		pod := podinfotest.NewGPUPod("a", 1).WithContainer("no-gpu")
		assert.Len(t, listCDIDevices(fixture.createMainContainer(pod, allDevicesEnv)), 1)

		adjustment := fixture.createContainer(pod, newContainer(pod, "no-gpu", allDevicesEnv)).GetAdjust()
		assert.Empty(t, listCDIDevices(adjustment))
		assert.Equal(t, []string{voidDevicesEnv}, listEnv(adjustment))
	})
}

func TestAdjustmentInjectsClosestNICs(t *testing.T) {
	options := nri.Options{InjectNICs: true, MemlockLimit: 1 << 30}
	fixture := newConnectedFixture(t, "dgx-h100", allocation.Config{}, options)
	adjustment := fixture.createMainContainer(podinfotest.NewGPUPod("a", 2).WithAnnotation(apis.AnnotationNIC, "near"))
	assert.Equal(t, []string{
		cdi.FormatGPUDevice(fixture.getUUID(0)),
		cdi.FormatGPUDevice(fixture.getUUID(1)),
		cdi.FormatNICDevice("mlx5_0"),
		cdi.FormatNICDevice("mlx5_1"),
	}, listCDIDevices(adjustment))
	assert.Contains(t, listEnv(adjustment), "NCCL_IB_HCA==mlx5_0,mlx5_1")
	require.Len(t, adjustment.GetRlimits(), 1)
	assert.EqualValues(t, 1<<30, adjustment.GetRlimits()[0].GetSoft())

	adjustment = fixture.createMainContainer(podinfotest.NewGPUPod("no-nic-annotation", 1))
	assert.Len(t, listCDIDevices(adjustment), 1)
}

func TestAdjustmentPreservesContainerEnvAndRlimits(t *testing.T) {
	fixture := newConnectedFixture(t, "dgx-h100", allocation.Config{}, nri.Options{InjectNICs: true})
	pod := podinfotest.NewGPUPod("a", 1).WithAnnotation(apis.AnnotationNIC, "near")
	container := newContainer(pod, "main", "NCCL_IB_HCA=mlx5", "CUDA_DEVICE_ORDER=FASTEST_FIRST")
	container.Rlimits = []*api.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Hard: 1, Soft: 1}}

	adjustment := fixture.createContainer(pod, container).GetAdjust()
	assert.Empty(t, listEnv(adjustment))
	assert.Empty(t, adjustment.GetRlimits())
}

func TestAdjustmentWithNICInjectionDisabled(t *testing.T) {
	fixture := newConnectedFixture(t, "dgx-h100", allocation.Config{}, nri.Options{})
	adjustment := fixture.createMainContainer(podinfotest.NewGPUPod("a", 1).WithAnnotation(apis.AnnotationNIC, "near"))
	assert.Len(t, listCDIDevices(adjustment), 1)
	assert.Contains(t, fixture.receiveEvent(), "not injected because the chart value nics is empty")
}

func TestAdjustmentWithEnforcedSharing(t *testing.T) {
	config := allocation.Config{Sharing: apis.SharingEnforced}
	fixture := newConnectedFixture(t, "t4-4", config, nri.Options{MemoryLimitCommand: []string{"/hook", "limit"}})
	sharePod := podinfotest.NewGPUPod("a", 1, podinfotest.NewGPUMemoryLimit(1000))

	hooks := fixture.createMainContainer(sharePod, "NVIDIA_GPU_MEMORY_LIMIT=99999").GetHooks().GetCreateRuntime()
	require.Len(t, hooks, 1)
	assert.Equal(t, "/hook", hooks[0].GetPath())
	assert.Equal(t, []string{"/hook", "limit", "1000", fixture.getUUID(0)}, hooks[0].GetArgs())
	assert.Equal(t, []string{"PATH=/usr/bin:/bin"}, hooks[0].GetEnv())

	hooks = fixture.createMainContainer(podinfotest.NewGPUPod("whole", 1)).GetHooks().GetCreateRuntime()
	assert.Empty(t, hooks)
}

func TestAdjustmentWithResourceClaim(t *testing.T) {
	fixture := newConnectedFixture(t, "t4-4", allocation.Config{API: apis.APIDRA}, nri.Options{})
	require.NoError(t, fixture.plugin.Manager.PrepareClaim(allocation.Claim{
		UID:       "c",
		Namespace: "default",
		Name:      "c",
		Devices:   []allocation.ClaimDevice{{UUID: fixture.getUUID(3)}},
	}))

	adjustment := fixture.createMainContainer(podinfotest.New("a").WithClaimContainer("main", "c", ""))
	assert.Empty(t, listCDIDevices(adjustment), "kubelet injects the CDI devices of a ResourceClaim")
	assert.Contains(t, adjustment.GetAnnotations()[apis.AnnotationAllocation], fixture.getUUID(3))
}
