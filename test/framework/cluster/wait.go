package cluster

import (
	"context"
	"os"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pollInterval = 100 * time.Millisecond
	// checkTimeout bounds one call of a polled check.
	checkTimeout = time.Minute
)

// WaitUntil polls check until it returns nil. After timeout it returns the last error of check.
func (*Cluster) WaitUntil(timeout time.Duration, check func(context.Context) error) error {
	var lastErr error
	// The check has its own context, so that the last error is the check's and not the expired timeout.
	hasPassed := func(context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
		defer cancel()
		lastErr = check(ctx)
		return lastErr == nil, nil
	}
	_ = wait.PollUntilContextTimeout(context.Background(), pollInterval, timeout, true, hasPassed)
	return lastErr
}

// GetTimeoutMultiplier returns $CLUSTER_TIMEOUT_MULTIPLIER, which lengthens timeouts under emulation, or 1.
func GetTimeoutMultiplier() int {
	multiplier, _ := strconv.Atoi(os.Getenv("CLUSTER_TIMEOUT_MULTIPLIER"))
	return max(1, multiplier)
}
