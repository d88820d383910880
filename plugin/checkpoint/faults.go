package checkpoint

import (
	"encoding/json"
	"fmt"

	"github.com/google/renameio/v2"
)

const faultsVersion = 1

// faultsContent is the format of faults.json.
type faultsContent struct {
	Version int               `json:"version"`
	Xids    map[string]uint64 `json:"xids"`
}

// FaultFile is the path of faults.json, which keeps hardware Xids across agent
// restarts because the driver reports each Xid only once.
type FaultFile string

// Load returns the Xid of each unhealthy GPU, keyed by UUID. A missing file has no faults.
func (f FaultFile) Load() (map[string]uint64, error) {
	var content faultsContent
	_, err := readJSONFile(string(f), &content)
	return content.Xids, err
}

// Save atomically replaces the file with xids.
func (f FaultFile) Save(xids map[string]uint64) error {
	data, err := json.Marshal(faultsContent{Version: faultsVersion, Xids: xids})
	if err != nil {
		return fmt.Errorf("encoding %s: %w", f, err)
	}
	if err := renameio.WriteFile(string(f), data, 0o600); err != nil {
		return fmt.Errorf("writing %s: %w", f, err)
	}
	return nil
}
