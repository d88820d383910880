package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// Expectation is a topology property of a container's GPUs that Report.CheckExpectation can verify.
type Expectation string

const (
	// ExpectNVLink requires the GPUs to be connected by NVLink.
	ExpectNVLink Expectation = "nvlink"
	// ExpectNUMA requires the GPUs to be on one NUMA node.
	ExpectNUMA Expectation = "numa"
	// ExpectRDMA requires an accessible RDMA NIC that is local to each GPU.
	ExpectRDMA Expectation = "rdma"
)

// ListExpectationNames returns the values that ParseExpectation accepts.
func ListExpectationNames() []string {
	return []string{string(ExpectNVLink), string(ExpectNUMA), string(ExpectRDMA)}
}

// ParseExpectation parses the name of an Expectation. It ignores case and surrounding white space.
func ParseExpectation(value string) (Expectation, error) {
	name := strings.ToLower(strings.TrimSpace(value))
	if !slices.Contains(ListExpectationNames(), name) {
		return "", fmt.Errorf("unknown value %q: use any of %s", value, strings.Join(ListExpectationNames(), ", "))
	}
	return Expectation(name), nil
}

// CheckExpectation returns an error that describes why the accessible devices do not satisfy expectation, or nil.
func (r Report) CheckExpectation(expectation Expectation) error {
	if r.accessibleGPUs == 0 {
		return errors.New("no GPU is accessible")
	}
	switch expectation {
	case ExpectNVLink:
		return r.checkNVLink()
	case ExpectNUMA:
		return r.checkNUMA()
	case ExpectRDMA:
		return r.checkRDMA()
	}
	return nil
}

func (r Report) checkNVLink() error {
	// In a container with one GPU, NVML does not list the GPUs at the other end of its NVLinks.
	if r.accessibleGPUs.Len() == 1 && r.machine.GPUs[r.accessibleGPUs.Lowest()].HasHiddenPeers {
		return nil
	}
	if !gpualloc.New(r.machine).SatisfiesMode(gpualloc.ModeLinkStrict, r.accessibleGPUs) {
		return fmt.Errorf("GPUs %v are not connected by NVLink", r.GPUs)
	}
	return nil
}

func (r Report) checkNUMA() error {
	if !gpualloc.New(r.machine).SatisfiesMode(gpualloc.ModeNUMAStrict, r.accessibleGPUs) {
		return fmt.Errorf("GPUs %v are not on one known NUMA node", r.GPUs)
	}
	return nil
}

func (r Report) checkRDMA() error {
	threshold := r.machine.GetNearNICThreshold()
	machineWithAccessibleNICs := r.machine.WithNICs(r.NICs)
	for gpuIndex := range r.accessibleGPUs.All() {
		if machineWithAccessibleNICs.GetNearestNICLink(gpuIndex) < threshold {
			minor := r.machine.GPUs[gpuIndex].Minor
			return fmt.Errorf("no accessible RDMA NIC is at %s or closer to GPU %d", threshold, minor)
		}
	}
	return nil
}
