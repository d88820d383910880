// Package peer adapts NVIDIA's go-gpuallocator to a topology.Machine, as the baseline of the benchmarks.
package peer

import (
	"math/rand/v2"

	"github.com/NVIDIA/go-gpuallocator/gpuallocator"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// NVIDIA runs go-gpuallocator's BestEffort policy. The policy receives all links of the machine,
// including the NVSwitch links that go-gpuallocator's own discovery does not detect.
type NVIDIA struct {
	Policy  gpuallocator.Policy
	devices []*gpuallocator.Device
	random  *rand.Rand
}

// New returns the baseline allocator for machine. It is not safe for concurrent use.
func New(machine *topology.Machine) *NVIDIA {
	var devices []*gpuallocator.Device
	for gpu := range machine.GPUs {
		devices = append(devices, &gpuallocator.Device{Index: gpu, Links: map[int][]gpuallocator.P2PLink{}})
	}
	for gpu, device := range devices {
		for peer := range (machine.AllGPUs() &^ topology.NewGPUSet(gpu)).All() {
			path := machine.Paths[gpu][peer]
			linkClasses := []topology.Link{path.PCIe}
			if path.NVLinkCount > 0 {
				linkClasses = append(linkClasses, topology.NV(path.NVLinkCount))
			}
			for _, linkClass := range linkClasses {
				link := gpuallocator.P2PLink{GPU: devices[peer]}
				setLinkType(&link.Type, linkClass)
				device.Links[peer] = append(device.Links[peer], link)
			}
		}
	}
	return &NVIDIA{
		Policy:  gpuallocator.NewBestEffortPolicy(),
		devices: devices,
		random:  rand.New(rand.NewPCG(1, 1)),
	}
}

// setLinkType assigns linkClass to a P2PLink.Type field. It is generic because the field's type is declared in an
// internal package of go-gpuallocator. That type has the same numeric values as topology.Link.
func setLinkType[T ~uint](field *T, linkClass topology.Link) { *field = T(linkClass) }

// ListDevices returns the devices of free in random order, because kubelet passes them in unspecified order.
func (n *NVIDIA) ListDevices(free topology.GPUSet) []*gpuallocator.Device {
	var devices []*gpuallocator.Device
	for gpu := range free.All() {
		devices = append(devices, n.devices[gpu])
	}
	n.random.Shuffle(len(devices), func(i, j int) { devices[i], devices[j] = devices[j], devices[i] })
	return devices
}

// SelectGPUs returns the GPUs of free that the policy selects. It ignores every field of request except GPUCount.
func (n *NVIDIA) SelectGPUs(request gpualloc.Request, free topology.GPUSet) topology.GPUSet {
	var selected topology.GPUSet
	for _, device := range n.Policy.Allocate(n.ListDevices(free), nil, request.GPUCount) {
		selected = selected.With(device.Index)
	}
	return selected
}
