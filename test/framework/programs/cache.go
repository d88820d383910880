package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

const progressInterval = 30 * time.Second

// getCachedDirectory returns the user cache directory for key, and calls populate if it is missing
// or incomplete. Concurrent processes populate it once. action describes populate in progress messages.
func getCachedDirectory(key, action string, populate func(directory string) error) (string, error) {
	userCache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	directory := filepath.Join(userCache, "gpu-affinity", key)
	unlock, err := repo.LockPath(directory)
	if err != nil {
		return "", err
	}
	defer unlock()
	completeMarker := filepath.Join(directory, "complete")
	if _, err := os.Stat(completeMarker); err == nil {
		return directory, nil
	}
	if err := os.RemoveAll(directory); err != nil {
		return "", err
	}
	stopProgress := startProgress(action)
	defer stopProgress()
	if err := populate(directory); err != nil {
		return "", err
	}
	return directory, os.WriteFile(completeMarker, nil, 0o644)
}

// startProgress prints action and the elapsed time to stderr every progressInterval, until stop is called.
func startProgress(action string) (stop func()) {
	startTime := time.Now()
	stopped := make(chan struct{})
	fmt.Fprintf(os.Stderr, "%s (cached after the first run)...\n", action)
	go func() {
		ticks := time.Tick(progressInterval)
		for {
			select {
			case <-stopped:
				return
			case <-ticks:
				fmt.Fprintf(os.Stderr, "%s: %s elapsed\n", action, time.Since(startTime).Round(time.Second))
			}
		}
	}()
	return func() { close(stopped) }
}
