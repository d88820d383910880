package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// memorySizePattern matches a lower-case memory size. Its groups are the number and, if the unit is GiB, "g".
var memorySizePattern = regexp.MustCompile(`^(\d{1,9})\s*(?:(?:(g)|m)i?b?)?$`)

// placeFlags has the unparsed flag values of the place command.
type placeFlags struct {
	gpuCount          string
	exclusiveCPUCount string
	topologyMode      string
	nicMode           string
	policy            string
	minMemory         string
	allocatedGPUs     []string
	includeTypes      []string
	excludeTypes      []string
	includeUUIDs      []string
	excludeUUIDs      []string
}

func addPlaceFlags(command *cobra.Command) *placeFlags {
	values := &placeFlags{}
	flags := command.Flags()
	flags.StringVar(&values.gpuCount, "gpus", "", "the `number` of GPUs to select (required)")
	flags.StringArrayVar(&values.allocatedGPUs, "busy", nil,
		"`list` of GPUs that are already allocated: indexes, ranges or UUIDs, such as 0,3 or 4-7")
	flags.StringVar(&values.topologyMode, "mode", "link",
		"topology mode: link, numa, link-strict, numa-strict or none")
	flags.StringVar(&values.exclusiveCPUCount, "cpus", "0",
		"the `number` of exclusive CPUs; 0 shares the CPUs that are local to the GPUs")
	flags.StringVar(&values.nicMode, "nic", "none",
		"near or near-strict: select an RDMA NIC that is local to each GPU")
	flags.StringVar(&values.policy, "policy", "binpack", "allocation policy: binpack or spread")
	flags.StringVar(&values.minMemory, "min-memory", "0",
		"minimum memory of each GPU, in `MiB` or with a unit, such as 40GiB")
	flags.StringArrayVar(&values.includeTypes, "include-gpu-type", nil,
		"`list` of allowed GPU types, such as A100,H100")
	flags.StringArrayVar(&values.excludeTypes, "exclude-gpu-type", nil, "`list` of excluded GPU types")
	flags.StringArrayVar(&values.includeUUIDs, "include-gpu-uuid", nil, "`list` of allowed GPU UUIDs")
	flags.StringArrayVar(&values.excludeUUIDs, "exclude-gpu-uuid", nil, "`list` of excluded GPU UUIDs")
	return values
}

// parseRequest parses all flags except --busy, which depends on the machine. The error lists every invalid flag.
func (f *placeFlags) parseRequest() (placementRequest, error) {
	if f.gpuCount == "" {
		return placementRequest{}, errors.New("--gpus is required: specify the number of GPUs, such as --gpus 2")
	}
	var flagErrors FlagErrors
	gpuCount, err := parseCount(f.gpuCount, 1)
	flagErrors.Add("gpus", err)
	exclusiveCPUCount, err := parseCount(f.exclusiveCPUCount, 0)
	flagErrors.Add("cpus", err)
	topologyMode, err := gpualloc.ParseMode(f.topologyMode)
	flagErrors.Add("mode", err)
	nicMode, err := gpualloc.ParseNICMode(f.nicMode)
	flagErrors.Add("nic", err)
	isSpread, err := gpualloc.ParseSpread(f.policy)
	flagErrors.Add("policy", err)
	minMemoryMiB, err := parseMemoryMiB(f.minMemory)
	flagErrors.Add("min-memory", err)
	filter := gpualloc.Filter{
		IncludeTypes: gpualloc.ParseTypes(strings.Join(f.includeTypes, ",")),
		ExcludeTypes: gpualloc.ParseTypes(strings.Join(f.excludeTypes, ",")),
		IncludeUUIDs: gpualloc.ParseUUIDs(strings.Join(f.includeUUIDs, ",")),
		ExcludeUUIDs: gpualloc.ParseUUIDs(strings.Join(f.excludeUUIDs, ",")),
		MinMemoryMiB: minMemoryMiB,
	}
	flagErrors.Add("include-gpu-type", gpualloc.ValidateTypes(filter.IncludeTypes))
	flagErrors.Add("exclude-gpu-type", gpualloc.ValidateTypes(filter.ExcludeTypes))
	flagErrors.Add("include-gpu-uuid", gpualloc.ValidateUUIDs(filter.IncludeUUIDs))
	flagErrors.Add("exclude-gpu-uuid", gpualloc.ValidateUUIDs(filter.ExcludeUUIDs))
	if err := flagErrors.Join(); err != nil {
		return placementRequest{}, err
	}
	return placementRequest{
		gpuRequest:        gpualloc.Request{GPUCount: gpuCount, Mode: topologyMode, NIC: nicMode, Spread: isSpread},
		gpuFilter:         filter,
		exclusiveCPUCount: exclusiveCPUCount,
	}, nil
}

func parseCount(value string, minimum int) (int, error) {
	count, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil || count < minimum {
		return 0, fmt.Errorf("%q is not an integer of %d or more", value, minimum)
	}
	return count, nil
}

// parseMemoryMiB parses a size in MiB or GiB. GB means GiB, as it does in GPU model names such as A100-80GB.
func parseMemoryMiB(value string) (int, error) {
	match := memorySizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(value)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size such as 10000 (MiB) or 40GiB", value)
	}
	size, err := strconv.Atoi(match[1])
	if err != nil {
		return 0, err
	}
	if isGiB := match[2] != ""; isGiB {
		return size * 1024, nil
	}
	return size, nil
}
