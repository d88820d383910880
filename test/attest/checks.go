package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// checkFunc runs one workload and returns a Result for each property that it tested.
type checkFunc func(context.Context) []Result

// checkResourceSlices passes if the driver publishes devices and each has the required attributes.
func checkResourceSlices(cluster clusterInfo) Result {
	const checkName = "slices publish the topology"
	if len(cluster.gpus) == 0 {
		return newFailedResult(checkName, fmt.Errorf(
			"no ResourceSlice of %s has a device: install the chart with api=dra, or label a node %s=dra",
			apis.DriverName, apis.LabelAPI))
	}
	if len(cluster.incompleteDevices) > 0 {
		return newFailedResult(checkName, fmt.Errorf(
			"the uuid, nvlink or rdma attribute is missing from %s", strings.Join(cluster.incompleteDevices, ", ")))
	}
	evidence := fmt.Sprintf("%d GPUs on %d of the nodes", len(cluster.gpus), len(cluster.gpuNodes))
	return newPassedResult(checkName, evidence)
}

// listChecks returns four checks, and two more if the cluster has a GPU node without NVLink.
func (r *runner) listChecks() []checkFunc {
	maxNVLinkWidth := slices.MaxFunc(r.cluster.gpus, func(left, right gpuDevice) int {
		return cmp.Compare(left.nvlinkWidth, right.nvlinkWidth)
	}).nvlinkWidth
	checks := []checkFunc{
		r.checkNVLinkClass,
		r.checkNICClass,
		r.newProbeFailureCheck("probe --expect rdma fails without a NIC",
			workloadSpec{name: "no-nic", selector: "true", expectedCapability: "rdma"}),
		r.newPendingCheck("a pod that no node suits stays Pending",
			fmt.Sprintf("the pod requires more than %d NVLinks", maxNVLinkWidth),
			workloadSpec{name: "too-wide", selector: fmt.Sprintf("gpu.nvlinkWidth > %d", maxNVLinkWidth)}),
	}
	nodesWithoutNVLink := r.cluster.listNodesWithoutNVLink()
	if len(nodesWithoutNVLink) == 0 {
		return checks
	}
	return append(checks,
		r.newProbeFailureCheck("probe --expect nvlink fails without NVLink",
			workloadSpec{name: "no-nvlink", selector: "!gpu.nvlink", expectedCapability: "nvlink"}),
		r.newPendingCheck("an NVLink pod without an NVLink node stays Pending",
			"the pod's node affinity matches only GPU nodes without NVLink",
			workloadSpec{name: "unsatisfiable", selector: "gpu.nvlink", allowedNodes: nodesWithoutNVLink}),
	)
}

// checkNVLinkClass requests two GPUs of one NVLink group, and verifies the allocation and the probe's result.
func (r *runner) checkNVLinkClass(ctx context.Context) []Result {
	const (
		allocationCheck = "NVLink class: the node's slices satisfy it"
		probeCheck      = "NVLink class: probe --expect nvlink passes"
	)
	if !r.cluster.hasGPU(func(gpu gpuDevice) bool { return gpu.nvlinkGroup >= 0 }) {
		return []Result{newFailedResult(allocationCheck, errors.New("no node has GPUs connected by NVLink"))}
	}
	workload := workloadSpec{
		name:               "nvlink",
		selector:           "gpu.nvlink",
		needsNVLinkPair:    true,
		expectedCapability: "nvlink",
	}
	defer r.deletePod(ctx, workload.name)
	gpus, err := r.scheduleWorkload(ctx, workload)
	if err != nil {
		return []Result{newFailedResult(allocationCheck, err)}
	}
	if !isNVLinkPair(gpus) {
		err := fmt.Errorf("the allocated devices %+v are not two GPUs of one NVLink group", gpus)
		return []Result{newFailedResult(allocationCheck, err)}
	}
	allocationResult := newPassedResult(allocationCheck,
		fmt.Sprintf("%s, NVLink group %d", gpus[0].nodeName, gpus[0].nvlinkGroup))
	probeReport, err := r.verifyProbe(ctx, workload.name, gpus, 0)
	if err != nil {
		return []Result{allocationResult, newFailedResult(probeCheck, err)}
	}
	evidence := fmt.Sprintf("the pod opens GPUs %v, which match its ResourceClaim", probeReport.GPUs)
	return []Result{allocationResult, newPassedResult(probeCheck, evidence)}
}

func isNVLinkPair(gpus []gpuDevice) bool {
	return len(gpus) == 2 && gpus[0].hasNVLink && gpus[1].hasNVLink &&
		gpus[0].nvlinkGroup >= 0 && gpus[0].nvlinkGroup == gpus[1].nvlinkGroup
}

// checkNICClass requests a GPU with a local RDMA NIC, and verifies the allocation and the probe's result.
func (r *runner) checkNICClass(ctx context.Context) []Result {
	const (
		allocationCheck = "NIC class: the node's slices satisfy it"
		probeCheck      = "NIC class: probe --expect rdma passes"
	)
	if !r.cluster.hasGPU(func(gpu gpuDevice) bool { return gpu.hasRDMA }) {
		return []Result{newFailedResult(allocationCheck, errors.New("no node has a GPU with a local RDMA NIC"))}
	}
	workload := workloadSpec{name: "nic-local", selector: "gpu.rdma", needsNIC: true, expectedCapability: "rdma"}
	defer r.deletePod(ctx, workload.name)
	gpus, err := r.scheduleWorkload(ctx, workload)
	if err != nil {
		return []Result{newFailedResult(allocationCheck, err)}
	}
	if !gpus[0].hasRDMA {
		err := fmt.Errorf("the allocated device %+v has no local RDMA NIC", gpus[0])
		return []Result{newFailedResult(allocationCheck, err)}
	}
	allocationResult := newPassedResult(allocationCheck,
		fmt.Sprintf("%s, nearest NIC %s", gpus[0].nodeName, gpus[0].nearestNIC))
	if r.cluster.isNICInjectionDisabled {
		return []Result{allocationResult, {
			CheckName: probeCheck,
			Status:    Skip,
			Detail:    "no NIC is injected while the chart value nics is empty: set it, for example to {mlx5_*}",
		}}
	}
	probeReport, err := r.verifyProbe(ctx, workload.name, gpus, 0)
	if err != nil {
		return []Result{allocationResult, newFailedResult(probeCheck, err)}
	}
	evidence := fmt.Sprintf("the pod opens GPU %v and %s", probeReport.GPUs, strings.Join(probeReport.NICs, ", "))
	return []Result{allocationResult, newPassedResult(probeCheck, evidence)}
}

// newProbeFailureCheck returns a negative control, which passes if the probe exits with status 1.
// The pod has a GPU, so the cause of that status is the missing workload.expectedCapability.
func (r *runner) newProbeFailureCheck(checkName string, workload workloadSpec) checkFunc {
	return func(ctx context.Context) []Result {
		defer r.deletePod(ctx, workload.name)
		gpus, err := r.scheduleWorkload(ctx, workload)
		if err != nil {
			return []Result{newFailedResult(checkName, err)}
		}
		if _, err := r.verifyProbe(ctx, workload.name, gpus, 1); err != nil {
			return []Result{newFailedResult(checkName, err)}
		}
		return []Result{newPassedResult(checkName, "the probe exits with status 1 on "+gpus[0].nodeName)}
	}
}

// newPendingCheck returns a check that passes if the pod is unschedulable. reason is the Detail of a pass.
func (r *runner) newPendingCheck(checkName, reason string, workload workloadSpec) checkFunc {
	return func(ctx context.Context) []Result {
		defer r.deletePod(ctx, workload.name)
		if err := r.verifyUnschedulable(ctx, workload); err != nil {
			return []Result{newFailedResult(checkName, err)}
		}
		return []Result{newPassedResult(checkName, reason)}
	}
}
