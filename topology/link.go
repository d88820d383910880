package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Link is the class of a connection between two devices; a higher value is faster.
// The numeric values are those of the nvidia.com/node-device-topology annotation.
type Link uint8

// The PCIe link classes, named as in `nvidia-smi topo -m`. NV returns the NVLink classes.
const (
	Self  Link = iota
	SYS        // across the interconnect between NUMA nodes
	NODE       // between host bridges of one NUMA node
	PHB        // through one host bridge
	PXB        // through several PCIe switches
	PIX        // through one PCIe switch
	Board      // between two GPUs on one board
)

const maxNVLinkCount = 99

// listPCIeLinkNames returns nvidia-smi's name for each PCIe link class, indexed by Link.
func listPCIeLinkNames() []string { return []string{"X", "SYS", "NODE", "PHB", "PXB", "PIX", "PSB"} }

// NV returns the link class of nvlinkCount bonded NVLinks.
func NV(nvlinkCount int) Link { return Board + Link(nvlinkCount) }

// NVLinkCount returns the number of bonded NVLinks, which is 0 for a PCIe class.
func (l Link) NVLinkCount() int { return max(0, int(l)-int(Board)) }

func (l Link) String() string {
	if nvlinkCount := l.NVLinkCount(); nvlinkCount > 0 {
		return "NV" + strconv.Itoa(nvlinkCount)
	}
	return listPCIeLinkNames()[l]
}

// ParseLink parses a cell of the `nvidia-smi topo -m` matrix and reports whether it is a valid link class.
// It accepts SOC, which old drivers print instead of SYS.
func ParseLink(cell string) (Link, bool) {
	name := strings.ToUpper(cell)
	if name == "SOC" {
		return SYS, true
	}
	if digits, ok := strings.CutPrefix(name, "NV"); ok {
		nvlinkCount, err := strconv.ParseUint(digits, 10, 8)
		return NV(int(nvlinkCount)), err == nil && nvlinkCount >= 1 && nvlinkCount <= maxNVLinkCount
	}
	nameIndex := slices.Index(listPCIeLinkNames(), name)
	return Link(nameIndex), nameIndex >= 0
}

// MarshalText implements encoding.TextMarshaler.
func (l Link) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Link) UnmarshalText(text []byte) error {
	link, ok := ParseLink(string(text))
	if !ok {
		return fmt.Errorf("invalid link class %q: expected X, SYS, NODE, PHB, PXB, PIX or NV<n>", text)
	}
	*l = link
	return nil
}
