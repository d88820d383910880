package cdi

import (
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// SimulatedMachinePath is the path of the machine description in a container with simulated GPUs.
// Such a container has no driver to query, so it reads the topology from this file.
const SimulatedMachinePath = "/run/gpu-affinity-machine.json"

// BuildSimulatedSpec returns a GPU spec in which each device node is backed by /dev/null.
// descriptionPath is the host path of the JSON description of machine, which is mounted at SimulatedMachinePath.
func BuildSimulatedSpec(machine *topology.Machine, descriptionPath string) *specs.Spec {
	spec := &specs.Spec{
		Kind: GPUKind,
		ContainerEdits: specs.ContainerEdits{
			Env: []string{noVisibleDevicesEnv},
			Mounts: []*specs.Mount{{
				HostPath:      descriptionPath,
				ContainerPath: SimulatedMachinePath,
				Options:       []string{"ro", "bind"},
			}},
		},
	}
	for _, gpu := range machine.GPUs {
		spec.Devices = append(spec.Devices, specs.Device{
			Name:           gpu.UUID,
			ContainerEdits: buildDeviceNodeEdits(gpu.DeviceNode(), true),
		})
	}
	return spec
}
