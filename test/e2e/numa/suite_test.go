//go:build numa

// Package numa tests CPU and memory pinning on a kernel with two NUMA nodes. `make test-numa` runs it in QEMU.
// The GPUs are simulated; the kernel enforces the cpusets and allocates the memory pages.
package numa

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

const (
	nodeName   = "node-1"
	presetName = "pcie-8"
)

var suite framework.Suite

func TestMain(m *testing.M) {
	suite.Run(m, cluster.Options{Nodes: []cluster.NodeOptions{{Name: nodeName}}}, "machine="+presetName)
}

// numaFixture reads sysfs and procfs directly, so that no expected value depends on the agent's topology discovery.
// Each socket of the virtual machine is one NUMA node.
type numaFixture struct {
	*framework.Fixture
	socketCPUs [2]cpuset.CPUSet
	allCPUs    cpuset.CPUSet
}

func setUpTest(t *testing.T) numaFixture {
	fixture := numaFixture{Fixture: suite.NewFixture(t)}
	for i := range fixture.socketCPUs {
		fixture.socketCPUs[i] = fixture.readCPUList(fmt.Sprintf("/sys/devices/system/node/node%d/cpulist", i))
	}
	fixture.allCPUs = fixture.socketCPUs[0].Union(fixture.socketCPUs[1])
	require.Equal(t, 2, fixture.readThreadSiblings(0).Size(), "threads per core")
	return fixture
}

// runSubtest is Fixture.RunSubtest for a numaFixture.
func (f numaFixture) runSubtest(name string, test func(t *testing.T, fixture numaFixture)) {
	f.RunSubtest(name, func(t *testing.T, fixture *framework.Fixture) {
		test(t, numaFixture{Fixture: fixture, socketCPUs: f.socketCPUs, allCPUs: f.allCPUs})
	})
}

func (f numaFixture) readCPUList(path string) cpuset.CPUSet {
	f.Helper()
	content, err := os.ReadFile(path)
	require.NoError(f, err)
	cpus, err := cpuset.Parse(strings.TrimSpace(string(content)))
	require.NoError(f, err)
	return cpus
}

// readThreadSiblings returns all CPUs of the physical core that contains cpuID.
func (f numaFixture) readThreadSiblings(cpuID int) cpuset.CPUSet {
	return f.readCPUList(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpuID))
}

func (f numaFixture) requireWholeCores(cpus cpuset.CPUSet) {
	f.Helper()
	for _, cpuID := range cpus.List() {
		siblings := f.readThreadSiblings(cpuID)
		require.True(f, siblings.IsSubsetOf(cpus), "CPUs %s contain only part of the core with CPUs %s", cpus, siblings)
	}
}

func getGPUSocket(gpuIndex int) int { return presets.NewMachine(presetName).GPUs[gpuIndex].NUMANodeID }

// withGPUOnSocket requests one GPU, restricted to the GPUs that are attached to socketIndex.
func (f numaFixture) withGPUOnSocket(socketIndex int) Option {
	var uuids []string
	f.WaitForNode(nodeName, "lists its GPUs", func(_ *v1.Node, state apis.NodeState) bool {
		for i, gpu := range state.GPUs {
			if getGPUSocket(i) == socketIndex {
				uuids = append(uuids, gpu.UUID)
			}
		}
		return uuids != nil
	})
	return func(pod *v1.Pod, current **v1.Container) {
		WithGPUs(1)(pod, current)
		pod.Annotations[apis.AnnotationIncludeUUIDs] = strings.Join(uuids, ",")
	}
}

// readStatusList parses fieldName, which is in the kernel's list format, from /proc/<pid>/status of the named pod.
func (f numaFixture) readStatusList(podName, fieldName string) cpuset.CPUSet {
	f.Helper()
	pid, err := f.Nodes[0].GetContainerPID(f.Context(), f.Namespace, podName, "main")
	require.NoError(f, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(f, err)
	match := regexp.MustCompile(fieldName + `:\s*(\S+)`).FindSubmatch(status)
	require.NotNil(f, match, "/proc/%d/status has no field %s", pid, fieldName)
	ids, err := cpuset.Parse(string(match[1]))
	require.NoError(f, err)
	return ids
}

func (f numaFixture) readAllowedCPUs(podName string) cpuset.CPUSet {
	return f.readStatusList(podName, "Cpus_allowed_list")
}

func (f numaFixture) waitForAllowedCPUs(podName string, expected cpuset.CPUSet) {
	f.Helper()
	f.WaitUntil("pod "+podName+" has CPU affinity "+expected.String(), func(context.Context) error {
		actual := f.readAllowedCPUs(podName)
		return framework.CheckCondition(actual.Equals(expected), "CPU affinity is %s", actual)
	})
}
