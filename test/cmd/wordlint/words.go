package main

import (
	"regexp"
	"strings"
)

// rule replaces the retired terms that pattern matches with a standard term.
type rule struct {
	// pattern matches lower-case words that are separated by single spaces.
	pattern     *regexp.Regexp
	replacement string
}

func listRules() []rule {
	newRule := func(words, replacement string) rule {
		return rule{regexp.MustCompile(`\b(?:` + words + `)\b`), replacement}
	}
	return []rule{
		newRule(`ledgers?|books?|booked`, "allocation manager, allocation state"),
		newRule(`overbook\w*`, "overcommit"),
		newRule(`grant(?:s|ed|ing)?|holdings?`, "allocation, allocate"),
		newRule(`holders?`, "assignment, owner"),
		newRule(`stamp(?:s|ed)?`, "allocation annotation"),
		newRule(`offer(?:s|ed|er|ing)?`, "advertise"),
		newRule(`steer(?:s|ed|ing)?`, "mutate, add node affinity"),
		newRule(`rivals?`, "conflicting allocator"),
		newRule(`foreign`, "externally allocated"),
		newRule(`charge[sd]?`, "resource request"),
		newRule(`refus(?:e|es|ed|al|als|ing)`, "reject, allocation error"),
		newRule(`out of service|in service`, "unhealthy, healthy"),
		newRule(`is away|was away`, "unavailable"),
		newRule(`folders?`, "directory"),
		newRule(`cards?`, "GPU"),
		newRule(`pictures?`, "topology tree"),
		newRule(`patience`, "timeout"),
		newRule(`probation`, "recovery period"),
		newRule(`settle[sd]?`, "reconcile"),
		newRule(`standing`, "status"),
		newRule(`obstacles?`, "unavailable reason"),
		newRule(`barred`, "blocked"),
		newRule(`sets? aside`, "reserve, allocate exclusively"),
		newRule(`waiters?`, "pending pod"),
		newRule(`surveyors?`, "config reconciler"),
		newRule(`verdicts?`, "result, readiness"),
		newRule(`roomiest`, "max remaining"),
		newRule(`choosers?`, "allocator"),
		newRule(`shortfalls?`, "warning"),
		newRule(`objections?`, "filter failure"),
		newRule(`unadjusted`, "without GPUs"),
		newRule(`rigs?|kit`, "fixture, framework"),
		newRule(`furnish\w*`, "set up"),
		newRule(`supplies`, "artifacts"),
		newRule(`slowness`, "timeout multiplier"),
		newRule(`await\w*`, "wait for, wait until"),
		newRule(`unharmed`, "not restarted"),
		newRule(`witness\w*|testimony`, "allocation checker, checker log"),
		newRule(`tally`, "counters"),
		newRule(`want(?:s|ed)?`, "expected, requested"),
		newRule(`got`, "actual, received"),
	}
}

// releasedNames matches the names that contain a retired term and must not change,
// because users, stored files or other programs depend on them.
var releasedNames = regexp.MustCompile(strings.Join([]string{
	// Stored files, Kubernetes objects and Event reasons.
	`ledger(?:-v\d)?\.json`, `[/"]grant\b`, `gpu-affinity-steer`, `GPUs(?:Not)?Offered`, `GPUsRefused`,
	// JSON keys and metric label values, in quotes.
	"[\"`](?:grants|granted|refused|obstacle|holders)[\"`,]",
	// Benchmark figures.
	`leaked_grants`, `churn_degraded_pct_offered`, `containers_witnessed`, `memory_overbooked`,
	// Names that other programs define.
	`--folder`, `connection refused`, `-card"`, `/card\d`,
}, "|"))
