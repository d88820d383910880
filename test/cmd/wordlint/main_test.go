package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFindRetiredTerms(t *testing.T) {
	for _, test := range []struct {
		name, text string
		expected   []string
	}{
		{"comment", "// The ledger settles.", []string{"ledger", "settles"}},
		{"camel case", "func newLedgerRig()", []string{"ledger", "rig"}},
		{"after an acronym", "type GPUHolder struct", []string{"holder"}},
		{"after a plural acronym", "freeGPUsOffer", []string{"offer"}},
		{"snake case", "output_folder", []string{"folder"}},
		{"phrase", "GPU 3 is Out of service", []string{"out of service"}},
		{"part of a longer word", "CreationTimestamp discard toolkit", nil},
		{"released names", "ledger.json gpu-affinity.nri.io/grant GPUsRefused `json:\"holders,omitempty\"`", nil},
		{"next to a released name", "the ledger is in ledger.json", []string{"ledger"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var actual []string
			for _, f := range findRetiredTerms(test.text, listRules()) {
				actual = append(actual, f.term)
			}
			assert.Equal(t, test.expected, actual)
		})
	}
}
