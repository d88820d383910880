package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

var (
	// indexRangePattern matches "3", "gpu3", "1-3" and "gpu1-gpu3". Its groups are the first and the last index.
	indexRangePattern = regexp.MustCompile(`^(?:gpu)?(\d+)(?:-(?:gpu)?(\d+))?$`)
	// rangeSeparatorPattern matches the separators in "1 - 3", "1–3" and "1..3".
	// It does not match in "0 -1", which can also be a list with a negative number.
	rangeSeparatorPattern = regexp.MustCompile(`\s+-\s+|\s*(?:–|\.\.)\s*`)
	// spacedPrefixPattern matches the prefix of "gpu 3".
	spacedPrefixPattern = regexp.MustCompile(`gpu\s+`)
)

// parseGPUList parses a case-insensitive list of GPU indexes, index ranges and UUIDs. The entry "none" is ignored.
func parseGPUList(list string, machine *topology.Machine) (topology.GPUSet, error) {
	normalized := strings.ToLower(list)
	normalized = rangeSeparatorPattern.ReplaceAllString(normalized, "-")
	normalized = spacedPrefixPattern.ReplaceAllString(normalized, "gpu")
	var gpus topology.GPUSet
	for entry := range strings.FieldsFuncSeq(normalized, isListSeparator) {
		if entry == "none" {
			continue
		}
		matchingGPUs := findMatchingGPUs(entry, machine)
		if matchingGPUs == 0 {
			return 0, fmt.Errorf("%q matches no GPU of this machine: use indexes from 0 to %d, "+
				"ascending index ranges, or UUIDs", entry, len(machine.GPUs)-1)
		}
		gpus |= matchingGPUs
	}
	return gpus, nil
}

func isListSeparator(character rune) bool {
	return unicode.IsSpace(character) || strings.ContainsRune(",;[]", character)
}

// findMatchingGPUs returns the GPUs for one index, index range or UUID, or the empty set if entry is invalid.
func findMatchingGPUs(entry string, machine *topology.Machine) topology.GPUSet {
	if match := indexRangePattern.FindStringSubmatch(entry); match != nil {
		return parseIndexRange(match[1], cmp.Or(match[2], match[1]), len(machine.GPUs))
	}
	uuids := gpualloc.ParseUUIDs(entry)
	return machine.FilterGPUs(func(gpu topology.GPU) bool {
		return gpu.UUID != "" && slices.Equal(uuids, gpualloc.ParseUUIDs(gpu.UUID))
	})
}

// parseIndexRange returns the GPUs from first to last, inclusive.
// It returns the empty set if the range is descending or last is not below gpuCount.
func parseIndexRange(first, last string, gpuCount int) topology.GPUSet {
	firstIndex, firstErr := strconv.Atoi(first)
	lastIndex, lastErr := strconv.Atoi(last)
	if firstErr != nil || lastErr != nil || lastIndex >= gpuCount {
		return 0
	}
	var gpus topology.GPUSet
	for gpuIndex := firstIndex; gpuIndex <= lastIndex; gpuIndex++ {
		gpus = gpus.With(gpuIndex)
	}
	return gpus
}
