package agent

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGetReadinessIsUnknownUntilAllPassOrOneFails(t *testing.T) {
	changeCount := 0
	conditions := readinessConditions{onChange: func() { changeCount++ }}
	expectedFailure := errors.New("check failed")
	for condition := range conditionCount {
		isKnown, _ := conditions.getReadiness()
		assert.False(t, isKnown)

		conditions.setResult(condition, expectedFailure)
		isKnown, failure := conditions.getReadiness()
		assert.True(t, isKnown)
		assert.Same(t, expectedFailure, failure)

		conditions.setResult(condition, nil)
		conditions.setResult(condition, nil)
	}
	isKnown, failure := conditions.getReadiness()
	assert.True(t, isKnown)
	assert.NoError(t, failure)
	assert.Equal(t, 2*int(conditionCount), changeCount, "a repeated success is not a change")
}

func TestSetResultComparesFailuresByMessage(t *testing.T) {
	changeCount := 0
	conditions := readinessConditions{onChange: func() { changeCount++ }}
	conditions.setResult(conditionDriverReady, errors.New("first message"))
	conditions.setResult(conditionDriverReady, errors.New("first message"))
	assert.Equal(t, 1, changeCount)

	conditions.setResult(conditionDriverReady, errors.New("second message"))
	assert.Equal(t, 2, changeCount)
}
