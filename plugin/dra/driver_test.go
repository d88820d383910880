package dra

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const nodeName = "node"

type deviceResult = resourceapi.DeviceRequestAllocationResult

// newDriver returns a driver that saves its checkpoint in stateDirectory, restored from any existing checkpoint.
func newDriver(t *testing.T, machine *topology.Machine, stateDirectory string) *Driver {
	t.Helper()
	store := &checkpoint.Store{
		Path:    filepath.Join(stateDirectory, "ledger.json"),
		Manager: allocation.NewManager(machine, allocation.Config{API: apis.APIDRA}),
	}
	require.NoError(t, store.Load())
	return &Driver{NodeName: nodeName, Manager: store.Manager, SaveCheckpoint: store.Save}
}

func newGPUResult(machine *topology.Machine, gpuIndex int) deviceResult {
	return deviceResult{
		Request: "gpus",
		Driver:  apis.DriverName,
		Pool:    nodeName,
		Device:  formatDeviceName(machine.GPUs[gpuIndex].UUID),
	}
}

func newClaim(name string, results ...deviceResult) *resourceapi.ResourceClaim {
	return &resourceapi.ResourceClaim{
		Namespace: "team",
		Name:      name,
		UID:       types.UID(name),
		Status: resourceapi.ResourceClaimStatus{
			Allocation: &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: results}},
		},
	}
}

func prepareClaims(
	t *testing.T, driver *Driver, claims ...*resourceapi.ResourceClaim,
) map[types.UID]kubeletplugin.PrepareResult {
	t.Helper()
	results, err := driver.PrepareResourceClaims(t.Context(), claims)
	require.NoError(t, err)
	return results
}

func TestPrepareResourceClaimsWithPartialFailure(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	machine.GPUs[3].Fault = "Xid 79"
	unknownDevice := newGPUResult(machine, 4)
	unknownDevice.Device = "gpu-missing"
	otherPoolDevice := newGPUResult(machine, 5)
	otherPoolDevice.Pool = "other"
	otherDriverDevice := deviceResult{Request: "nic", Driver: "dra.net", Pool: nodeName, Device: "eth1"}
	driver := newDriver(t, machine, t.TempDir())

	results := prepareClaims(t, driver,
		newClaim("unknown-device", newGPUResult(machine, 1), unknownDevice),
		newClaim("unhealthy-gpu", newGPUResult(machine, 2), newGPUResult(machine, 3)),
		newClaim("other-pool", otherPoolDevice),
		newClaim("valid", newGPUResult(machine, 0), otherDriverDevice),
		newClaim("allocated-gpu", newGPUResult(machine, 0)),
	)

	expected := kubeletplugin.PrepareResult{Devices: []kubeletplugin.Device{{
		Requests:     []string{"gpus"},
		PoolName:     nodeName,
		DeviceName:   newGPUResult(machine, 0).Device,
		CDIDeviceIDs: []string{cdi.FormatGPUDevice(machine.GPUs[0].UUID)},
	}}}
	assert.Equal(t, expected, results["valid"])
	testCases := []struct {
		claimUID      types.UID
		expectedError string
	}{
		{"unknown-device", "gpu-missing"},
		{"unhealthy-gpu", "Xid 79"},
		{"other-pool", "pool other"},
		{"allocated-gpu", "team/valid"},
	}
	for _, testCase := range testCases {
		t.Run(string(testCase.claimUID), func(t *testing.T) {
			assert.ErrorContains(t, results[testCase.claimUID].Err, testCase.expectedError)
			assert.Empty(t, results[testCase.claimUID].Devices)
		})
	}
	assert.Equal(t, topology.NewGPUSet(0), driver.Manager.GetSnapshot().AllocatedGPUs,
		"a failed claim allocates no GPUs")
}

func TestPrepareAndUnprepareResourceClaimsAcrossRestarts(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	stateDirectory := t.TempDir()
	firstClaim := newClaim("first", newGPUResult(machine, 0))
	conflictingClaim := newClaim("conflicting", newGPUResult(machine, 0))
	driver := newDriver(t, machine, stateDirectory)
	resultsBeforeRestart := prepareClaims(t, driver, firstClaim)
	require.NoError(t, resultsBeforeRestart["first"].Err)

	driver = newDriver(t, machine, stateDirectory)
	assert.ErrorContains(t, prepareClaims(t, driver, conflictingClaim)["conflicting"].Err, "team/first")
	assert.Equal(t, resultsBeforeRestart, prepareClaims(t, driver, firstClaim))
	for range 2 {
		results, err := driver.UnprepareResourceClaims(t.Context(), []kubeletplugin.NamespacedObject{{UID: "first"}})
		require.NoError(t, err)
		assert.Equal(t, map[types.UID]error{"first": nil}, results)
	}

	driver = newDriver(t, machine, stateDirectory)
	assert.NoError(t, prepareClaims(t, driver, conflictingClaim)["conflicting"].Err)
}

func TestPrepareResourceClaimsWithAdminAccess(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	adminDevice := newGPUResult(machine, 0)
	adminDevice.AdminAccess = new(true)
	driver := newDriver(t, machine, t.TempDir())

	results := prepareClaims(t, driver, newClaim("monitor", adminDevice), newClaim("job", newGPUResult(machine, 0)))
	assert.Len(t, results["monitor"].Devices, 1)
	assert.Len(t, results["job"].Devices, 1, "admin access does not allocate the GPU")
}

func TestPrepareResourceClaimsWithCheckpointError(t *testing.T) {
	machine := presets.NewMachine("pcie-8")
	expectedErr := errors.New("disk full")
	driver := newDriver(t, machine, t.TempDir())
	driver.SaveCheckpoint = func() error { return expectedErr }

	claims := []*resourceapi.ResourceClaim{newClaim("job", newGPUResult(machine, 0))}
	_, err := driver.PrepareResourceClaims(t.Context(), claims)
	assert.ErrorIs(t, err, expectedErr)
}
