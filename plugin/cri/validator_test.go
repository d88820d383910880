package cri

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIsDefaultValidatorEnabled(t *testing.T) {
	rejection := errors.New(`required plugin "validator-check-absent" not present`)
	testCases := []struct {
		name               string
		createErrors       []error
		expectedEnabled    bool
		expectedErr        error
		expectedRemovedIDs []string
	}{
		{name: "enabled", createErrors: []error{rejection}, expectedEnabled: true},
		{name: "disabled", createErrors: []error{nil}, expectedRemovedIDs: []string{createdContainerID}},
		{name: "no agent pod", expectedErr: ErrNoAgent},
		{name: "unrelated error", createErrors: []error{io.EOF}, expectedErr: io.EOF},
		{
			name:               "enabled with other annotated pods",
			createErrors:       []error{io.EOF, nil, rejection},
			expectedEnabled:    true,
			expectedRemovedIDs: []string{createdContainerID},
		},
		{
			name:               "disabled with an error in another pod",
			createErrors:       []error{nil, io.EOF},
			expectedRemovedIDs: []string{createdContainerID},
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			service := &fakeRuntimeService{createErrors: testCase.createErrors}
			client := &Client{runtimeService: service}
			isEnabled, err := client.IsDefaultValidatorEnabled(t.Context())
			assert.Equal(t, testCase.expectedEnabled, isEnabled)
			assert.ErrorIs(t, err, testCase.expectedErr)
			assert.Equal(t, testCase.expectedRemovedIDs, service.removedIDs)
		})
	}
}
