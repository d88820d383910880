package discovery

import "github.com/sirupsen/logrus"

// NewErrorLogger returns an error-level logger for NVIDIA's libraries.
// At lower levels, they log every lookup of an optional file.
func NewErrorLogger() *logrus.Logger {
	logger := logrus.New()
	logger.SetLevel(logrus.ErrorLevel)
	return logger
}
