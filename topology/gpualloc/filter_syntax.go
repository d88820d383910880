package gpualloc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology"
)

// The chart's _cel.tpl and policy-validate-workloads.yaml implement the syntax of this file in CEL.
// test/e2e/admission checks that both implementations have the same results.

const (
	// maxEntryCount keeps the node affinity for a filter within the cost limit of a CEL expression.
	maxEntryCount = 256
	// maxTypeLength is the longest type for which the node label type.<name> is valid.
	maxTypeLength = 58
)

var (
	// typeEntryPattern matches one entry of a list of types. Spaces do not end an entry, as in "Tesla T4".
	typeEntryPattern = regexp.MustCompile(`[a-z0-9][^,;|\n，；、]*`)
	// modelNumberPattern matches a token such as t4, l40s, gh200 or 4090. A model name has at most one.
	modelNumberPattern = regexp.MustCompile(`^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$`)
	// uuidEntryPattern matches a UUID with any punctuation between its groups, optionally as `nvidia-smi -L` prints it.
	// Its last alternative matches every other word, so that ValidateUUIDs can reject it.
	uuidEntryPattern = regexp.MustCompile(
		`(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*`)
	uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$`)
)

// ParseTypes parses a list of GPU types into the format of topology.GPU.ListTypeNames. Commas, semicolons, vertical
// bars and newlines separate the types. An entry that has only model numbers, such as "T4 L40S", is a list of them.
func ParseTypes(list string) []string {
	var types []string
	for _, entry := range typeEntryPattern.FindAllString(strings.ToLower(list), -1) {
		tokens := topology.TokenizeModelName(entry)
		if countModelNumbers(tokens) == len(tokens) {
			types = append(types, tokens...)
		} else {
			types = append(types, strings.Join(tokens, "-"))
		}
	}
	return types
}

func countModelNumbers(tokens []string) int {
	count := 0
	for _, token := range tokens {
		if modelNumberPattern.MatchString(token) {
			count++
		}
	}
	return count
}

// ParseUUIDs parses a list of UUIDs with any separator. It converts them to lower case and removes any "GPU-" prefix.
func ParseUUIDs(list string) []string {
	uuids := uuidEntryPattern.FindAllString(strings.ToLower(list), -1)
	for i, entry := range uuids {
		uuids[i] = normalizeUUID(entry)
	}
	return uuids
}

// normalizeUUID joins the tokens of entry with hyphens, and returns the part after the last "gpu-", if there is one.
func normalizeUUID(entry string) string {
	_, uuid, _ := strings.CutLast("gpu-"+strings.Join(topology.TokenizeModelName(entry), "-"), "gpu-")
	return uuid
}

// ValidateTypes returns an error if a result of ParseTypes is too long or has an entry that no model name can match.
func ValidateTypes(types []string) error {
	return validateEntries(types, "is not one GPU model: separate models with commas", func(name string) bool {
		return len(name) > maxTypeLength || countModelNumbers(strings.Split(name, "-")) > 1
	})
}

// ValidateUUIDs returns an error if a result of ParseUUIDs is too long or has an entry that is not a full UUID.
func ValidateUUIDs(uuids []string) error {
	return validateEntries(uuids, "is not a full GPU UUID: use the UUIDs that nvidia-smi -L prints",
		func(uuid string) bool { return !uuidPattern.MatchString(uuid) })
}

func validateEntries(entries []string, invalidReason string, isInvalid func(string) bool) error {
	if len(entries) > maxEntryCount {
		return fmt.Errorf("more than %d entries: select nodes by label instead", maxEntryCount)
	}
	if index := slices.IndexFunc(entries, isInvalid); index >= 0 {
		return fmt.Errorf("%.64q %s", entries[index], invalidReason)
	}
	return nil
}
