package gpualloc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Filter restricts the GPUs that are eligible for a container. The zero value matches every GPU.
type Filter struct {
	// IncludeTypes and ExcludeTypes are in the format that ParseTypes returns.
	IncludeTypes, ExcludeTypes []string
	// IncludeUUIDs and ExcludeUUIDs are in the format that ParseUUIDs returns.
	IncludeUUIDs, ExcludeUUIDs []string
	MinMemoryMiB               int
}

// Matches reports whether gpu matches the filter.
func (f Filter) Matches(gpu topology.GPU) bool { return f.isMatch(&gpu) }

// BuildCandidates returns candidates in which the GPUs of free that match the filter are eligible.
func (f Filter) BuildCandidates(machine *topology.Machine, free topology.GPUSet) Candidates {
	candidates := Candidates{Free: free}
	for gpu := range (free & machine.AllGPUs()).All() {
		if f.isMatch(&machine.GPUs[gpu]) {
			candidates.Eligible = candidates.Eligible.With(gpu)
		}
	}
	return candidates
}

// isMatch implements Matches. It takes pointers and skips empty lists, because copying the structs and
// tokenizing the GPU's model and UUID would take longer than SelectGPUs.
func (f *Filter) isMatch(gpu *topology.GPU) bool {
	return gpu.MemoryMiB >= f.MinMemoryMiB &&
		(!f.hasTypes() || isAllowedByLists(f.IncludeTypes, f.ExcludeTypes, gpu.ListTypeNames())) &&
		(!f.hasUUIDs() || isAllowedByLists(f.IncludeUUIDs, f.ExcludeUUIDs, []string{normalizeUUID(gpu.UUID)}))
}

func (f *Filter) hasTypes() bool { return len(f.IncludeTypes)+len(f.ExcludeTypes) > 0 }
func (f *Filter) hasUUIDs() bool { return len(f.IncludeUUIDs)+len(f.ExcludeUUIDs) > 0 }

// isAllowedByLists reports whether include is empty or contains one of names, and exclude contains none of them.
func isAllowedByLists(include, exclude, names []string) bool {
	hasAnyName := func(list []string) bool {
		return slices.ContainsFunc(list, func(entry string) bool { return slices.Contains(names, entry) })
	}
	return (len(include) == 0 || hasAnyName(include)) && !hasAnyName(exclude)
}

func (f Filter) String() string {
	var clauses []string
	addClause := func(label string, values []string) {
		if len(values) > 0 {
			clauses = append(clauses, label+" "+strings.Join(values, " or "))
		}
	}
	addClause("type", f.IncludeTypes)
	addClause("not type", f.ExcludeTypes)
	addClause("UUID", f.IncludeUUIDs)
	addClause("not UUID", f.ExcludeUUIDs)
	if f.MinMemoryMiB > 0 {
		clauses = append(clauses, fmt.Sprintf("at least %d MiB", f.MinMemoryMiB))
	}
	return strings.Join(clauses, "; ")
}

// Validate returns an error if the filter tests an attribute that is unset on every GPU of machine.
// For example, a machine that is parsed from `nvidia-smi topo -m` has no models, UUIDs or memory sizes.
func (f Filter) Validate(machine *topology.Machine) error {
	hasModel := func(gpu topology.GPU) bool { return gpu.Model != "" }
	hasUUID := func(gpu topology.GPU) bool { return gpu.UUID != "" }
	hasMemory := func(gpu topology.GPU) bool { return gpu.MemoryMiB > 0 }
	var missingAttribute string
	switch {
	case f.hasTypes() && machine.FilterGPUs(hasModel) == 0:
		missingAttribute = "model"
	case f.hasUUIDs() && machine.FilterGPUs(hasUUID) == 0:
		missingAttribute = "UUID"
	case f.MinMemoryMiB > 0 && machine.FilterGPUs(hasMemory) == 0:
		missingAttribute = "memory"
	default:
		return nil
	}
	return fmt.Errorf("cannot evaluate the filter (%s): the machine description has no GPU %s; "+
		"remove the filter, or use the output of `gpu-affinity show -o json` from that machine", f, missingAttribute)
}
