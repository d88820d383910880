package cli

import (
	"errors"
	"fmt"
)

// FlagErrors collects validation errors, so that a command reports all of its invalid flags at once.
type FlagErrors struct {
	errs []error
}

// Add records err for the flag with the name flagName. It ignores a nil err.
func (e *FlagErrors) Add(flagName string, err error) {
	if err != nil {
		e.errs = append(e.errs, fmt.Errorf("--%s: %w", flagName, err))
	}
}

// Join returns the recorded errors as one error, or nil if there are none.
func (e *FlagErrors) Join() error { return errors.Join(e.errs...) }
