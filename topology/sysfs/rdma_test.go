package sysfs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

func TestReadNICsExcludesUnusableDevices(t *testing.T) {
	sysFS := sysfstest.New(presets.NewMachine("t4-4"))
	addNIC := func(name, verbs, devicePath string) {
		sysfstest.AddNIC(sysFS, topology.NIC{Name: name, Verbs: verbs}, devicePath, 1)
	}
	addNIC("mlx5_10", "uverbs0", "pci0000:f0/0000:f1:00.0")
	addNIC("mlx5_2", "uverbs1", "pci0000:f0/0000:f1:00.1")

	addNIC("disconnected", "uverbs2", "pci0000:f0/0000:f2:00.0")
	sysFS["devices/pci0000:f0/0000:f2:00.0/infiniband/disconnected/ports/1/state"] = sysfstest.NewFile("1: DOWN")

	addNIC("virtual", "uverbs3", "pci0000:f0/0000:f1:00.2")
	sysFS["devices/pci0000:f0/0000:f1:00.2/physfn"] = sysfstest.NewSymlink("../0000:f1:00.0")

	addNIC("subfunction", "uverbs4", "pci0000:f0/0000:f1:00.0/mlx5_core.sf.2")
	delete(sysFS, "bus/pci/devices/mlx5_core.sf.2")

	// A Soft-RoCE device has no parent PCI device.
	sysFS["class/infiniband_verbs/uverbs5/ibdev"] = sysfstest.NewFile("rxe0")
	sysFS["class/infiniband/rxe0/ports/1/state"] = sysfstest.NewFile("4: ACTIVE")

	actual, _ := sysfs.ReadNICs(sysFS)
	assert.Equal(t, []topology.NIC{{Name: "mlx5_2", Verbs: "uverbs1"}, {Name: "mlx5_10", Verbs: "uverbs0"}}, actual)
}
