// Package probe detects, from inside a container, which GPUs, RDMA NICs and CPUs the container can access.
package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Report lists the devices that the process can open and the CPUs in its affinity mask.
type Report struct {
	apis.ProbeReport

	// machine is nil if no GPU is accessible.
	machine *topology.Machine
	// accessibleGPUs has indexes into machine.GPUs, whereas ProbeReport.GPUs has device minor numbers.
	accessibleGPUs topology.GPUSet
}

// CollectReport tries to open every GPU and RDMA device node in deviceDirectory. It calls readMachine, to resolve
// the device nodes to UUIDs and NIC names, only if a GPU is accessible: a container without GPUs has no driver.
func CollectReport(deviceDirectory string, readMachine func() (*topology.Machine, error)) (Report, error) {
	gpuMinors := listAccessibleDevices(filepath.Join(deviceDirectory, "nvidia"))
	cpus, err := readCPUAffinity()
	if err != nil {
		return Report{}, err
	}
	report := Report{GPUs: gpuMinors, UUIDs: []string{}, NICs: []string{}, CPUs: cpus.String()}
	if len(gpuMinors) == 0 {
		return report, nil
	}

	machine, err := readMachine()
	if err != nil {
		return Report{}, err
	}
	report.machine = machine
	report.accessibleGPUs = machine.FilterGPUs(func(gpu topology.GPU) bool {
		return gpu.UUID != "" && slices.Contains(gpuMinors, gpu.Minor)
	})
	report.UUIDs = machine.ListUUIDs(report.accessibleGPUs)
	report.Simulated = machine.Simulated

	verbsNumbers := listAccessibleDevices(filepath.Join(deviceDirectory, "infiniband", "uverbs"))
	for _, nic := range machine.NICs {
		isNICDevice := func(number int) bool { return nic.Verbs == "uverbs"+strconv.Itoa(number) }
		if slices.ContainsFunc(verbsNumbers, isNICDevice) {
			report.NICs = append(report.NICs, nic.Name)
		}
	}
	return report, nil
}

// listAccessibleDevices returns, in ascending order, each number N for which the file <pathPrefix>N can be opened.
func listAccessibleDevices(pathPrefix string) []int {
	numbers := []int{}
	paths, _ := filepath.Glob(pathPrefix + "[0-9]*") // Glob fails only for a malformed pattern.
	for _, path := range paths {
		number, err := strconv.Atoi(strings.TrimPrefix(path, pathPrefix))
		if err == nil && isAccessible(path) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// isAccessible opens path for reading and writing, because the device cgroup can deny access to a node that exists.
func isAccessible(path string) bool {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	return file.Close() == nil
}

func readCPUAffinity() (cpuset.CPUSet, error) {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &mask); err != nil {
		return cpuset.CPUSet{}, fmt.Errorf("read CPU affinity: %w", err)
	}
	var cpus []int
	for cpu := 0; len(cpus) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpuset.New(cpus...), nil
}
