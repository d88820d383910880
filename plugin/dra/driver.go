// Package dra publishes the node's GPUs in a ResourceSlice, and prepares ResourceClaims in the allocation manager.
// The NRI plugin assigns CPUs and NICs at container creation, as it does for extended resource requests.
package dra

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/gpu-affinity/gpu-affinity/cdi"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

const (
	registrationPollInterval = 100 * time.Millisecond
	registrationWarningDelay = 30 * time.Second
)

// Driver implements kubeletplugin.DRAPlugin.
type Driver struct {
	NodeName string
	Manager  *allocation.Manager
	// SaveCheckpoint persists the state of Manager. It is called before each response to kubelet,
	// because kubelet does not prepare a claim again after the driver restarts.
	SaveCheckpoint func() error
}

// Run registers the driver with kubelet, then handles kubelet's requests and runs publisher until ctx ends.
func (d *Driver) Run(
	ctx context.Context, client kubernetes.Interface, kubeletDirectory string, publisher *Publisher,
) error {
	dataDirectory := filepath.Join(kubeletDirectory, "plugins", apis.DriverName)
	if err := os.MkdirAll(dataDirectory, 0o750); err != nil {
		return fmt.Errorf("creating the DRA plugin data directory: %w", err)
	}
	helper, err := kubeletplugin.Start(ctx, d,
		kubeletplugin.DriverName(apis.DriverName),
		kubeletplugin.NodeName(d.NodeName),
		kubeletplugin.KubeClient(client),
		kubeletplugin.HealthService(false),
		kubeletplugin.RegistrarDirectoryPath(filepath.Join(kubeletDirectory, "plugins_registry")),
		kubeletplugin.PluginDataDirectoryPath(dataDirectory),
	)
	if err != nil {
		return fmt.Errorf("starting the DRA kubelet plugin in %s: %w", kubeletDirectory, err)
	}
	defer helper.Stop()
	go func() {
		if err := waitForRegistration(ctx, helper, kubeletDirectory); err == nil {
			publisher.markRegistered()
		}
	}()
	return publisher.run(ctx, helper, d.NodeName)
}

// waitForRegistration blocks until kubelet has registered the driver. It returns an error only if ctx ends first.
func waitForRegistration(ctx context.Context, helper *kubeletplugin.Helper, kubeletDirectory string) error {
	warningTimer := time.AfterFunc(registrationWarningDelay, func() {
		logrus.WithField("kubeletDir", kubeletDirectory).Warn("kubelet has not registered the DRA driver, " +
			"so no device is published: check that --kubelet-dir matches kubelet's --root-dir")
	})
	defer warningTimer.Stop()
	return wait.PollUntilContextCancel(ctx, registrationPollInterval, true, func(context.Context) (bool, error) {
		return helper.RegistrationStatus().GetPluginRegistered(), nil
	})
}

// PrepareResourceClaims prepares each claim independently and reports its error in its own result.
// The call as a whole fails only if SaveCheckpoint does.
func (d *Driver) PrepareResourceClaims(
	_ context.Context, claims []*resourceapi.ResourceClaim,
) (map[types.UID]kubeletplugin.PrepareResult, error) {
	machine := d.Manager.Machine()
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		devices, err := d.prepareClaim(machine, claim)
		if err != nil {
			err = fmt.Errorf("claim %s/%s: %w", claim.Namespace, claim.Name, err)
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, d.SaveCheckpoint()
}

// prepareClaim records the claim's GPUs in the allocation manager. It ignores the devices of other drivers.
func (d *Driver) prepareClaim(
	machine *topology.Machine, claim *resourceapi.ResourceClaim,
) ([]kubeletplugin.Device, error) {
	preparedClaim := allocation.Claim{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name}
	var devices []kubeletplugin.Device
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != apis.DriverName {
			continue
		}
		matches := machine.FilterGPUs(func(gpu topology.GPU) bool {
			return formatDeviceName(gpu.UUID) == result.Device
		})
		if matches == 0 || result.Pool != d.NodeName {
			return nil, fmt.Errorf("device %s of pool %s is not a GPU of node %s",
				result.Device, result.Pool, d.NodeName)
		}
		uuid := machine.GPUs[matches.Lowest()].UUID
		preparedClaim.Devices = append(preparedClaim.Devices, allocation.ClaimDevice{
			Request:     result.Request,
			UUID:        uuid,
			AdminAccess: result.AdminAccess != nil && *result.AdminAccess,
		})
		devices = append(devices, kubeletplugin.Device{
			Requests:     []string{result.Request},
			PoolName:     result.Pool,
			DeviceName:   result.Device,
			CDIDeviceIDs: []string{cdi.FormatGPUDevice(uuid)},
		})
	}
	if err := d.Manager.PrepareClaim(preparedClaim); err != nil {
		return nil, err
	}
	return devices, nil
}

// UnprepareResourceClaims releases the GPUs of each claim. Every per-claim result is nil,
// and the call as a whole fails only if SaveCheckpoint does.
func (d *Driver) UnprepareResourceClaims(
	_ context.Context, claims []kubeletplugin.NamespacedObject,
) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		d.Manager.UnprepareClaim(claim.UID)
		results[claim.UID] = nil
	}
	return results, d.SaveCheckpoint()
}

// HandleError logs a background error of kubeletplugin.Helper, which retries the failed operation itself.
func (*Driver) HandleError(_ context.Context, err error, message string) {
	logrus.WithError(err).Warn(message)
}

// WatchHealthStatus is never called, because Run disables the health service.
// An unhealthy GPU is removed from the ResourceSlice instead.
func (*Driver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}
