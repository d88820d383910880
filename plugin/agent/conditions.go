package agent

import (
	"sync"

	"github.com/sirupsen/logrus"
)

// conditionType identifies a prerequisite for advertising GPUs.
// If several conditions fail, the one with the lowest value is reported.
type conditionType int

const (
	conditionDriverReady conditionType = iota
	conditionSpecsIntact
	conditionConfigValid
	conditionCheckpointWritable
	conditionPluginConnected
	conditionValidatorPluginConnected
	conditionDefaultValidatorEnabled
	conditionCount
)

// conditionStatus distinguishes a condition that has not been checked from one that has failed,
// so that an agent restart does not make the node's resources flap.
type conditionStatus struct {
	isKnown bool
	failure error
}

// readinessConditions stores the status of each conditionType. It is safe for concurrent use.
type readinessConditions struct {
	// onChange is called after each status change, without mu locked.
	onChange func()

	mu       sync.Mutex
	statuses [conditionCount]conditionStatus
}

// setResult records the result of checking condition: failure is nil if the check passed.
// A repeated success, or a repeated failure with the same message, is not a change.
func (c *readinessConditions) setResult(condition conditionType, failure error) {
	c.mu.Lock()
	previous := c.statuses[condition]
	c.statuses[condition] = conditionStatus{isKnown: true, failure: failure}
	c.mu.Unlock()
	if previous.isKnown && isSameFailure(previous.failure, failure) {
		return
	}
	if failure != nil {
		logrus.WithError(failure).Warn("readiness condition failed; the node advertises no GPUs")
	}
	c.onChange()
}

// getReadiness returns the failure of the first failed condition, or nil.
// isKnown is false if no condition has failed and at least one has not been checked.
func (c *readinessConditions) getReadiness() (isKnown bool, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hasUncheckedCondition := false
	for _, status := range c.statuses {
		if status.failure != nil {
			return true, status.failure
		}
		if !status.isKnown {
			hasUncheckedCondition = true
		}
	}
	return !hasUncheckedCondition, nil
}

// isSameFailure compares messages, because each run of a check creates a new error value.
func isSameFailure(left, right error) bool {
	if left == nil || right == nil {
		return left == nil && right == nil
	}
	return left.Error() == right.Error()
}
