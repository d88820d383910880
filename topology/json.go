package topology

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// formatVersion is the version of the saved machine format. A release must read every earlier version.
const formatVersion = 1

// savedGPU is the JSON representation of a GPU. Its pointer fields distinguish an omitted value from 0.
type savedGPU struct {
	Index *int `json:"index"`
	GPU
	NUMANodeID  *int   `json:"numaNode"`
	LocalCPUs   string `json:"cpus"`
	DeviceMinor *int   `json:"minor"`
}

// savedMachine is the JSON representation of a Machine.
type savedMachine struct {
	Version    int        `json:"version"`
	Name       string     `json:"name"`
	Simulated  bool       `json:"simulated"`
	GPUs       []savedGPU `json:"gpus"`
	NICs       []NIC      `json:"nics"`
	Links      [][]Link   `json:"links"`
	PCIeLinks  [][]Link   `json:"pcie,omitempty"`
	NICLinks   [][]Link   `json:"nicLinks,omitempty"`
	NoP2PPairs [][2]int   `json:"noPeerToPeer,omitempty"`
	savedCPUTopology
}

// MarshalJSON encodes the saved machine format, which `gpu-affinity show -o json` prints.
func (m *Machine) MarshalJSON() ([]byte, error) {
	saved := savedMachine{
		Version:          formatVersion,
		Name:             m.Name,
		Simulated:        m.Simulated,
		NICs:             append([]NIC{}, m.NICs...),
		savedCPUTopology: newSavedCPUTopology(m.CPUTopology),
	}
	if len(m.NICs) > 0 {
		saved.NICLinks = m.NICLinks
	}
	for gpuIndex, gpu := range m.GPUs {
		links := make([]Link, len(m.GPUs))
		pcieLinks := make([]Link, len(m.GPUs))
		for peerIndex, path := range m.Paths[gpuIndex] {
			if gpuIndex != peerIndex {
				links[peerIndex] = path.Link()
				pcieLinks[peerIndex] = path.PCIe
			}
			if gpuIndex < peerIndex && path.NoP2P {
				saved.NoP2PPairs = append(saved.NoP2PPairs, [2]int{gpuIndex, peerIndex})
			}
		}
		saved.GPUs = append(saved.GPUs, newSavedGPU(gpuIndex, gpu))
		saved.Links = append(saved.Links, links)
		saved.PCIeLinks = append(saved.PCIeLinks, pcieLinks)
	}
	return json.Marshal(saved)
}

func newSavedGPU(gpuIndex int, gpu GPU) savedGPU {
	saved := savedGPU{Index: new(gpuIndex), GPU: gpu, LocalCPUs: gpu.CPUs.String(), DeviceMinor: new(gpu.Minor)}
	if gpu.NUMANodeID != UnknownNUMA {
		saved.NUMANodeID = new(gpu.NUMANodeID)
	}
	return saved
}

// UnmarshalJSON decodes the saved machine format. It rejects a description that is invalid or inconsistent.
func (m *Machine) UnmarshalJSON(data []byte) error {
	if err := checkVersionAndGPUCount(data); err != nil {
		return err
	}
	// Simulated defaults to true because only hardware discovery writes "simulated": false.
	saved := savedMachine{Simulated: true}
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	gpus, gpuErr := saved.decodeGPUs()
	nicErr := saved.checkNICs()
	matrixErr := saved.checkMatrices()
	cpuTopology, cpuErr := saved.decodeCPUTopology()
	if err := errors.Join(gpuErr, nicErr, matrixErr, cpuErr); err != nil {
		return err
	}
	if err := saved.checkNoP2PPairs(); err != nil {
		return err
	}

	*m = *New(sanitizeText(saved.Name), gpus, saved.NICs)
	m.Simulated = saved.Simulated
	m.CPUTopology = cpuTopology
	copy(m.NICLinks, saved.NICLinks)
	for gpuIndex := range gpus {
		for peerIndex := range gpuIndex {
			path := m.InferPath(gpuIndex, peerIndex, saved.Links[gpuIndex][peerIndex])
			if path.NVLinkCount > 0 && len(saved.PCIeLinks) > 0 {
				path.PCIe = saved.PCIeLinks[gpuIndex][peerIndex]
			}
			m.SetPath(gpuIndex, peerIndex, path)
		}
	}
	for _, pair := range saved.NoP2PPairs {
		m.Paths[pair[0]][pair[1]].NoP2P = true
		m.Paths[pair[1]][pair[0]].NoP2P = true
	}
	if len(m.NUMANodes) == 0 {
		m.InferNUMANodes()
	}
	return nil
}

// decodeGPUs converts and validates the "gpus" array.
func (s *savedMachine) decodeGPUs() ([]GPU, error) {
	var gpus []GPU
	for i, saved := range s.GPUs {
		gpu, err := saved.decodeGPU(i)
		hasSameUUID := func(other GPU) bool { return other.UUID == gpu.UUID }
		hasSameMinor := func(other GPU) bool { return other.Minor == gpu.Minor }
		switch {
		case err != nil:
			return nil, fmt.Errorf("gpus[%d].cpus: %w", i, err)
		case gpu.MemoryMiB < 0:
			return nil, fmt.Errorf("gpus[%d].memoryMiB must not be negative: %d MiB", i, gpu.MemoryMiB)
		case saved.Index != nil && *saved.Index != i:
			return nil, fmt.Errorf("gpus[%d] has index %d: list the GPUs in index order from 0", i, *saved.Index)
		case gpu.UUID != "" && slices.ContainsFunc(gpus, hasSameUUID):
			return nil, fmt.Errorf("duplicate GPU UUID %s", gpu.UUID)
		case gpu.Minor != UnknownMinor && slices.ContainsFunc(gpus, hasSameMinor):
			return nil, fmt.Errorf("duplicate GPU device node %s", gpu.DeviceNode())
		}
		gpus = append(gpus, gpu)
	}
	return gpus, nil
}

// decodeGPU returns the GPU with sanitized text fields. If omitted, NUMA is UnknownNUMA and Minor is defaultMinor.
func (s savedGPU) decodeGPU(defaultMinor int) (GPU, error) {
	localCPUs, err := ParseCPUs(s.LocalCPUs)
	if err != nil {
		return GPU{}, err
	}
	gpu := s.GPU
	fields := []*string{&gpu.UUID, &gpu.Model, &gpu.BusID, &gpu.PCIeRoot, &gpu.Architecture, &gpu.Clique, &gpu.Fault}
	for _, field := range fields {
		*field = strings.TrimSpace(sanitizeText(*field))
	}
	gpu.CPUs = localCPUs
	gpu.NUMANodeID = UnknownNUMA
	if s.NUMANodeID != nil {
		gpu.NUMANodeID = max(*s.NUMANodeID, UnknownNUMA)
	}
	gpu.Minor = defaultMinor
	if s.DeviceMinor != nil {
		gpu.Minor = max(*s.DeviceMinor, UnknownMinor)
	}
	return gpu, nil
}

// sanitizeText replaces each whitespace character with a space and each other non-printable
// character with U+FFFD, so that a file cannot inject control codes into a terminal or a log.
func sanitizeText(text string) string {
	return strings.Map(func(char rune) rune {
		switch {
		case unicode.IsSpace(char):
			return ' '
		case !unicode.IsPrint(char):
			return unicode.ReplacementChar
		default:
			return char
		}
	}, text)
}
