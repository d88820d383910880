//go:build numa

package numa

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// readAllowedMemoryNodes returns the NUMA nodes on which the named pod may allocate memory.
func (f numaFixture) readAllowedMemoryNodes(podName string) []int {
	return f.readStatusList(podName, "Mems_allowed_list").List()
}

// touchPages runs touch-pages in the named pod, and returns the NUMA nodes on which the kernel allocated the pages.
// args is empty, or the ID of a NUMA node to which touch-pages binds the memory with mbind(2).
func (f numaFixture) touchPages(podName string, args ...string) []int {
	f.Helper()
	output, err := f.ExecInContainer(podName, append([]string{"touch-pages"}, args...)...)
	require.NoError(f, err)
	var nodeIDs []int
	for _, match := range regexp.MustCompile(` N(\d+)=`).FindAllStringSubmatch(output, -1) {
		nodeID, err := strconv.Atoi(match[1])
		require.NoError(f, err)
		nodeIDs = append(nodeIDs, nodeID)
	}
	return nodeIDs
}

func TestNUMAModeAllocatesLocalPagesWithoutBinding(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("unbound", fixture.withGPUOnSocket(1), WithTopologyMode("numa"), WithGuaranteedQoS("2", "256Mi"))
	assert.Equal(t, []int{0, 1}, fixture.readAllowedMemoryNodes("unbound"))
	assert.Equal(t, []int{1}, fixture.touchPages("unbound"))
	assert.Equal(t, []int{0}, fixture.touchPages("unbound", "0"), "memory on NUMA node 0 must remain allowed")
}

func TestNUMAStrictModeBindsMemoryOnlyIfLimitFits(t *testing.T) {
	fixture := setUpTest(t)
	fixture.StartPod("bound", fixture.withGPUOnSocket(1), WithTopologyMode("numa-strict"),
		WithGuaranteedQoS("2", "1536Mi"))
	assert.Equal(t, []int{1}, fixture.readAllowedMemoryNodes("bound"))
	assert.Equal(t, []int{1}, fixture.touchPages("bound"))
	_, err := fixture.ExecInContainer("bound", "touch-pages", "0")
	assert.ErrorContains(t, err, "mbind to NUMA node 0 failed")

	// One limit of 1536Mi fits in the NUMA node's 3 GiB, but the sum of both does not.
	fixture.StartPod("second", fixture.withGPUOnSocket(1), WithTopologyMode("numa-strict"),
		WithLimit(v1.ResourceMemory, "1536Mi"))
	assert.Equal(t, []int{0, 1}, fixture.readAllowedMemoryNodes("second"))
}
