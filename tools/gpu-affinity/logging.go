package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/sirupsen/logrus"
	logrusslog "github.com/sirupsen/logrus/hooks/slog"
	"k8s.io/klog/v2"
)

const logLevelNames = "error, warn, info, debug or trace"

// configureLogging sets the level of logger, and redirects klog, which the Kubernetes libraries use, to logger.
func configureLogging(logger *logrus.Logger, levelName string) error {
	level, err := logrus.ParseLevel(strings.TrimSpace(levelName))
	if err != nil {
		return fmt.Errorf("--log-level: invalid value %q: use %s", levelName, logLevelNames)
	}
	logger.SetLevel(level)
	klog.SetSlogLogger(slog.New(logrusslog.NewHandler(logger, nil)))
	return nil
}
