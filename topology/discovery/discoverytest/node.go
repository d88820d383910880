// Package discoverytest builds a mock NVML library and a sysfs tree from a topology.Machine.
package discoverytest

import (
	"errors"
	"slices"
	"testing/fstest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/sysfs/sysfstest"
)

// eventWaitTimeout replaces the timeout argument of EventSet.Wait, so that tests shut down quickly.
const eventWaitTimeout = 10 * time.Millisecond

// Node is the mock hardware of one machine. NVML and Sys are the arguments of discovery.Open.
type Node struct {
	NVML  *mock.Interface
	SysFS fstest.MapFS
	GPUs  []*GPU
	// MissingSymbols lists the symbols for which LookupSymbol fails, as with an older driver.
	MissingSymbols []string
	// Xids queues the events that EventSet.Wait returns.
	Xids chan nvml.EventData
}

// New returns a Node for which discovery.Driver.ReadMachine returns the topology of machine.
func New(machine *topology.Machine) *Node {
	node := &Node{SysFS: sysfstest.New(machine), Xids: make(chan nvml.EventData, 16)}
	for i := range machine.GPUs {
		node.GPUs = append(node.GPUs, node.newGPU(machine, i))
	}
	extensions := &mock.ExtendedInterface{LookupSymbolFunc: node.lookupSymbol}
	node.NVML = &mock.Interface{
		InitFunc:                   func() nvml.Return { return nvml.SUCCESS },
		ShutdownFunc:               func() nvml.Return { return nvml.SUCCESS },
		ExtensionsFunc:             func() nvml.ExtendedInterface { return extensions },
		SystemGetDriverVersionFunc: NewGetter("580.65.06"),
		DeviceGetCountFunc:         func() (int, nvml.Return) { return len(node.GPUs), nvml.SUCCESS },
		DeviceGetHandleByIndexFunc: node.getHandle,
		DeviceGetHandleByUUIDFunc: func(uuid string) (nvml.Device, nvml.Return) {
			return node.getHandle(slices.IndexFunc(machine.GPUs, func(gpu topology.GPU) bool {
				return gpu.UUID == uuid
			}))
		},
		EventSetCreateFunc: NewGetter[nvml.EventSet](&mock.EventSet{
			FreeFunc: func() nvml.Return { return nvml.SUCCESS },
			WaitFunc: node.waitForEvent,
		}),
	}
	return node
}

// NewGetter returns a mock NVML function that returns value and nvml.SUCCESS.
func NewGetter[T any](value T) func() (T, nvml.Return) {
	return func() (T, nvml.Return) { return value, nvml.SUCCESS }
}

func (n *Node) getHandle(gpuIndex int) (nvml.Device, nvml.Return) {
	if gpuIndex < 0 || n.GPUs[gpuIndex].IsLost {
		return nil, nvml.ERROR_GPU_IS_LOST
	}
	return n.GPUs[gpuIndex], nvml.SUCCESS
}

func (n *Node) findGPUIndex(handle nvml.Device) int {
	return slices.IndexFunc(n.GPUs, func(gpu *GPU) bool { return nvml.Device(gpu) == handle })
}

func (n *Node) lookupSymbol(symbol string) error {
	if slices.Contains(n.MissingSymbols, symbol) {
		return errors.New("undefined symbol")
	}
	return nil
}

func (n *Node) waitForEvent(uint32) (nvml.EventData, nvml.Return) {
	select {
	case event := <-n.Xids:
		return event, nvml.SUCCESS
	case <-time.After(eventWaitTimeout):
		return nvml.EventData{}, nvml.ERROR_TIMEOUT
	}
}
