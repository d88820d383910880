package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/google/renameio/v2"
	"github.com/sirupsen/logrus"
	"k8s.io/client-go/util/workqueue"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
)

const allocationsVersion = 1

// allocationsContent is the format of ledger.json.
type allocationsContent struct {
	Version int `json:"version"`
	allocation.Checkpoint
}

// Store persists the checkpoint of an allocation manager. It is safe for concurrent use.
type Store struct {
	Path    string
	Manager *allocation.Manager

	mu          sync.Mutex
	lastWritten []byte
}

// Load restores the manager from the file, if it exists. After an error the manager is unchanged.
func (s *Store) Load() error {
	var content allocationsContent
	exists, err := readJSONFile(s.Path, &content)
	if err != nil || !exists {
		return err
	}
	s.Manager.RestoreCheckpoint(content.Checkpoint)
	return nil
}

// Save atomically replaces the file if the checkpoint has changed since the last write.
func (s *Store) Save() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, err := json.Marshal(allocationsContent{Version: allocationsVersion, Checkpoint: s.Manager.GetCheckpoint()})
	if err != nil {
		return fmt.Errorf("encoding %s: %w", s.Path, err)
	}
	if bytes.Equal(data, s.lastWritten) {
		return nil
	}
	if err := renameio.WriteFile(s.Path, data, 0o600); err != nil {
		return fmt.Errorf("writing %s: %w", s.Path, err)
	}
	s.lastWritten = data
	return nil
}

// RunSaveLoop saves after each change of the checkpoint, and once more when ctx is done. An allocation
// that is not saved before a crash is restored from its container's allocation annotation.
func (s *Store) RunSaveLoop(ctx context.Context) error {
	queue := workqueue.NewTyped[string]()
	context.AfterFunc(ctx, queue.ShutDown)
	s.Manager.AddCheckpointListener(func() { queue.Add(s.Path) })
	for {
		path, isShutDown := queue.Get()
		if isShutDown {
			return s.Save()
		}
		if err := s.Save(); err != nil {
			logrus.WithError(err).WithField("path", path).Warn("saving the checkpoint failed")
		}
		queue.Done(path)
	}
}
