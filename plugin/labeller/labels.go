package labeller

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// maxFitLevel is the highest value of a fit-<n> label. The mutating admission policy
// encodes the levels from 1 to maxFitLevel in three preferred node affinity terms.
const maxFitLevel = 7

var invalidLabelCharacters = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// buildHardwareLabels returns the labels that depend only on the machine. They include unhealthy GPUs,
// because a running pod may require these labels and a GPU fault must not change them.
func buildHardwareLabels(allocator *gpualloc.Allocator) map[string]string {
	machine := allocator.Machine()
	nvlinkSize := allocator.FindLargestGroup(gpualloc.Request{Mode: gpualloc.ModeLinkStrict}, machine.AllGPUs()).Len()
	numaSize := allocator.FindLargestGroup(gpualloc.Request{Mode: gpualloc.ModeNUMAStrict}, machine.AllGPUs()).Len()
	largestGPU := slices.MaxFunc(machine.GPUs, func(left, right topology.GPU) int {
		return cmp.Compare(left.MemoryMiB, right.MemoryMiB)
	})
	labels := map[string]string{
		apis.LabelGPUProduct:      sanitizeLabelValue(largestGPU.Model),
		apis.LabelGPUFamily:       sanitizeLabelValue(strings.ToLower(largestGPU.Architecture)),
		apis.LabelGPUClique:       sanitizeLabelValue(largestGPU.Clique),
		apis.LabelGPUCount:        strconv.Itoa(len(machine.GPUs)),
		apis.LabelGPUMemory:       strconv.Itoa(largestGPU.MemoryMiB),
		apis.LabelGPUComputeMajor: strconv.Itoa(largestGPU.ComputeMajor),
		apis.LabelGPUComputeMinor: strconv.Itoa(largestGPU.ComputeMinor),
		apis.LabelNVLink:          strconv.FormatBool(nvlinkSize > 0),
		apis.LabelRDMA:            strconv.FormatBool(len(machine.NICs) > 0),
		apis.LabelSimulated:       strconv.FormatBool(machine.Simulated),
		apis.LabelNVLinkSize:      strconv.Itoa(nvlinkSize),
		apis.LabelNUMASize:        strconv.Itoa(numaSize),
	}
	addFilterLabels(labels, machine)
	maps.DeleteFunc(labels, func(key, value string) bool {
		return value == "" || len(key) > len(apis.Prefix)+content.LabelValueMaxLength
	})
	return labels
}

// addFilterLabels sets type.<name> and uuid.<uuid> to "all" or "some", by how many of the GPUs match.
// Each name that a GPU filter can use is a separate key, because label selectors cannot match a substring of a value.
func addFilterLabels(labels map[string]string, machine *topology.Machine) {
	matchingGPUs := map[string]topology.GPUSet{}
	for gpuIndex, gpu := range machine.GPUs {
		for _, typeName := range gpu.ListTypeNames() {
			matchingGPUs["type."+typeName] = matchingGPUs["type."+typeName].With(gpuIndex)
		}
		for _, uuid := range gpualloc.ParseUUIDs(gpu.UUID) {
			matchingGPUs["uuid."+uuid] = topology.NewGPUSet(gpuIndex)
		}
	}
	for name, gpus := range matchingGPUs {
		if gpus == machine.AllGPUs() {
			labels[apis.Prefix+name] = "all"
		} else {
			labels[apis.Prefix+name] = "some"
		}
	}
}

// sanitizeLabelValue converts text to a valid label value, with hyphens in place of whitespace.
func sanitizeLabelValue(text string) string {
	value := strings.Join(strings.Fields(text), "-")
	value = invalidLabelCharacters.ReplaceAllString(value, "")
	return strings.Trim(value[:min(len(value), content.LabelValueMaxLength)], "-._")
}

// addFitLabels sets fit-<n> for each n from 1 to the number of GPUs.
func addFitLabels(labels map[string]string, snapshot allocation.Snapshot) {
	availableGPUs := getGPUsWithCapacity(snapshot)
	for gpuCount := 1; gpuCount <= len(snapshot.RemainingCapacity); gpuCount++ {
		level := computeFitLevel(snapshot, availableGPUs, gpuCount)
		labels[apis.LabelFitPrefix+strconv.Itoa(gpuCount)] = strconv.Itoa(level)
	}
}

// computeFitLevel returns 0 unless availableGPUs contains an optimal set of gpuCount GPUs. Otherwise the level
// increases from 1 to maxFitLevel with the node's utilization, so that bin packing leaves other nodes empty.
func computeFitLevel(snapshot allocation.Snapshot, availableGPUs topology.GPUSet, gpuCount int) int {
	allocator := snapshot.GPUAllocator
	selectedGPUs := allocator.SelectGPUs(gpualloc.Request{GPUCount: gpuCount}, gpualloc.NewCandidates(availableGPUs))
	if !allocator.IsOptimal(selectedGPUs) {
		return 0
	}
	remainingCount := snapshot.FreeGPUs.Len() - gpuCount
	if remainingCount <= 0 {
		return maxFitLevel
	}
	maxRemainingCount := allocator.Machine().HealthyGPUs().Len() - gpuCount
	return 1 + (maxFitLevel-1)*(maxRemainingCount-remainingCount)/maxRemainingCount
}
