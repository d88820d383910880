package topology

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// checkVersionAndGPUCount validates a saved machine before it is fully decoded. A newer format
// version might fail to decode with a misleading error, and a very long GPU list is slow to decode.
func checkVersionAndGPUCount(data []byte) error {
	var header struct {
		Version int               `json:"version"`
		GPUs    []json.RawMessage `json:"gpus"`
	}
	err := json.Unmarshal(data, &header)
	if header.Version > formatVersion {
		return fmt.Errorf("format version %d is newer than the latest supported version, %d",
			header.Version, formatVersion)
	}
	if err != nil {
		return err
	}
	if gpuCount := len(header.GPUs); gpuCount == 0 || gpuCount > MaxGPUCount {
		return fmt.Errorf("the description lists %d GPUs, expected 1 to %d", gpuCount, MaxGPUCount)
	}
	return nil
}

func (s *savedMachine) checkNICs() error {
	for i, nic := range s.NICs {
		switch {
		case !IsDeviceName(nic.Name):
			return fmt.Errorf("nics[%d] has the invalid name %.40q: expected a name such as mlx5_0", i, nic.Name)
		case nic.Verbs != "" && !IsDeviceName(nic.Verbs):
			return fmt.Errorf("nics[%d] has the invalid verbs file %.40q: expected a name such as uverbs0",
				i, nic.Verbs)
		case i == MaxNICCount:
			return fmt.Errorf("the description lists %d NICs, which exceeds the limit of %d", len(s.NICs), MaxNICCount)
		case slices.ContainsFunc(s.NICs[:i], func(other NIC) bool { return other.Name == nic.Name }):
			return fmt.Errorf("duplicate NIC name %s", nic.Name)
		}
	}
	return nil
}

func (s *savedMachine) checkNoP2PPairs() error {
	for _, pair := range s.NoP2PPairs {
		if min(pair[0], pair[1]) < 0 || max(pair[0], pair[1]) >= len(s.GPUs) {
			return fmt.Errorf("noPeerToPeer pair [%d, %d] is out of range for %d GPUs", pair[0], pair[1], len(s.GPUs))
		}
		if pair[0] == pair[1] {
			return fmt.Errorf("noPeerToPeer pairs GPU %d with itself", pair[0])
		}
	}
	return nil
}

// checkMatrices validates "links" and, if they are present, "pcie" and "nicLinks".
func (s *savedMachine) checkMatrices() error {
	gpuCount := len(s.GPUs)
	linksErr := checkMatrix(s.Links, matrixSchema{
		jsonKey:     "links",
		rowCount:    gpuCount,
		columnCount: gpuCount,
		maxLink:     NV(maxNVLinkCount),
		isSymmetric: true,
	})
	var pcieErr, nicLinksErr error
	if len(s.PCIeLinks) > 0 {
		pcieErr = checkMatrix(s.PCIeLinks, matrixSchema{
			jsonKey:     "pcie",
			rowCount:    gpuCount,
			columnCount: gpuCount,
			maxLink:     Board,
			isSymmetric: true,
		})
	}
	if len(s.NICLinks) > 0 {
		nicLinksErr = checkMatrix(s.NICLinks, matrixSchema{
			jsonKey:     "nicLinks",
			rowCount:    gpuCount,
			columnCount: len(s.NICs),
			maxLink:     Board,
		})
	}
	return errors.Join(linksErr, pcieErr, nicLinksErr)
}

// matrixSchema lists the constraints on a link matrix that has one row per GPU.
type matrixSchema struct {
	jsonKey     string
	rowCount    int
	columnCount int
	maxLink     Link
	// isSymmetric requires matrix[i][j] == matrix[j][i], and Self on the diagonal. Self is invalid in any other cell.
	isSymmetric bool
}

func checkMatrix(matrix [][]Link, schema matrixSchema) error {
	key := schema.jsonKey
	if len(matrix) != schema.rowCount {
		return fmt.Errorf("%s has %d rows for %d GPUs", key, len(matrix), schema.rowCount)
	}
	for i, row := range matrix {
		if len(row) != schema.columnCount {
			return fmt.Errorf("%s[%d] has %d cells, expected %d", key, i, len(row), schema.columnCount)
		}
		for j, link := range row {
			isDiagonal := schema.isSymmetric && i == j
			if link > schema.maxLink || (link == Self) != isDiagonal {
				return fmt.Errorf("%s[%d][%d] cannot be %s", key, i, j, link)
			}
			if schema.isSymmetric && j < i && link != matrix[j][i] {
				return fmt.Errorf("%s[%d][%d] is %s, but %s[%d][%d] is %s: the matrix must be symmetric",
					key, i, j, link, key, j, i, matrix[j][i])
			}
		}
	}
	return nil
}
