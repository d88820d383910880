// Package checkpoint reads and writes the agent's versioned state files.
// "Stored formats" in docs/architecture.md has the policy for files of other releases.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// readJSONFile decodes the file at path into content. It reports false, without an error, if the file does not exist.
func readJSONFile[T any](path string, content *T) (exists bool, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := json.Unmarshal(data, content); err != nil {
		return true, fmt.Errorf("parsing %s: %w", path, err)
	}
	return true, nil
}
