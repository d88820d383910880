package main

import (
	"fmt"
	"slices"
	"time"
)

// samples has the latency of each execution of one operation.
type samples []time.Duration

// measureCall runs operation and appends its latency.
func (s *samples) measureCall(operation func()) {
	startTime := time.Now()
	operation()
	*s = append(*s, time.Since(startTime))
}

// getPercentileMillis returns the latency at percentile (0 to 100), in milliseconds.
func (s samples) getPercentileMillis(percentile int) float64 {
	sorted := slices.Sorted(slices.Values(s))
	return float64(sorted[(len(sorted)-1)*percentile/100]) / float64(time.Millisecond)
}

func (s samples) getMedianMillis() float64 { return s.getPercentileMillis(50) }

// String formats p50 and p99 in milliseconds, as two report cells.
func (s samples) String() string {
	return fmt.Sprintf("%.3f\t%.3f", s.getMedianMillis(), s.getPercentileMillis(99))
}
