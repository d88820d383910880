package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCountUnexpectedKills(t *testing.T) {
	events := checkerLog{
		runningEvent: {
			"completed":                    1,
			"killed":                       2,
			"deleted" + expectedKillSuffix: 1,
			"persistent-running":           1,
			"persistent-restarted":         2,
			"persistent-stopped":           1,
		},
		exitedEvent:     {"completed": 1, "killed": 1},
		terminatedEvent: {"persistent-stopped": 1},
	}
	expected := map[string]int{"killed": 1, "persistent-restarted": 1, "persistent-stopped": 1}
	assert.Equal(t, expected, events.countUnexpectedKills())
}
