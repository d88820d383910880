package allocation_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation/allocationtest"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestGetPendingReason(t *testing.T) {
	allocationErr := errors.New("no free GPUs")
	blockedErr := errors.New("conflicting allocator")
	mutatedPod := podinfotest.NewGPUPod("mutated", 1).ToPodInfo()
	unmutatedPod := podinfotest.New("unmutated").WithContainer("main", podinfotest.NewGPULimit(1)).ToPodInfo()
	reserved := []allocation.ContainerAllocation{{Container: "main"}}
	partlyCommitted := []allocation.ContainerAllocation{{Container: "init"}, {Container: "main", Committed: true}}

	testCases := []struct {
		name          string
		status        allocation.PodStatus
		blockedReason error
		expected      error
	}{
		{
			name:   "reserved",
			status: allocation.PodStatus{Pod: mutatedPod, CountedByScheduler: true, Allocations: reserved},
		},
		{
			name:     "allocation error",
			status:   allocation.PodStatus{Pod: mutatedPod, CountedByScheduler: true, AllocationError: allocationErr},
			expected: allocationErr,
		},
		{
			name:          "reserved on a blocked node",
			status:        allocation.PodStatus{Pod: mutatedPod, CountedByScheduler: true, Allocations: reserved},
			blockedReason: blockedErr,
			expected:      blockedErr,
		},
		{
			name: "allocation error on a blocked node",
			status: allocation.PodStatus{
				Pod:                mutatedPod,
				CountedByScheduler: true,
				AllocationError:    allocationErr,
			},
			blockedReason: blockedErr,
			expected:      allocationErr,
		},
		{
			name: "committed",
			status: allocation.PodStatus{
				Pod:                mutatedPod,
				CountedByScheduler: true,
				Allocations:        partlyCommitted,
				AllocationError:    allocationErr,
			},
			blockedReason: blockedErr,
		},
		{
			name:          "not counted by the scheduler",
			status:        allocation.PodStatus{Pod: mutatedPod, AllocationError: allocationErr},
			blockedReason: blockedErr,
		},
		{
			name:          "released",
			status:        allocation.PodStatus{Pod: mutatedPod, CountedByScheduler: true, Released: true},
			blockedReason: blockedErr,
		},
		{
			name:     "plugin not required",
			status:   allocation.PodStatus{Pod: unmutatedPod, CountedByScheduler: true, AllocationError: allocationErr},
			expected: allocationErr,
		},
		{
			name: "plugin not required on a blocked node",
			status: allocation.PodStatus{
				Pod:                unmutatedPod,
				CountedByScheduler: true,
				AllocationError:    allocationErr,
			},
			blockedReason: blockedErr,
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			snapshot := allocation.Snapshot{BlockedReason: testCase.blockedReason}
			assert.Equal(t, testCase.expected, snapshot.GetPendingReason(testCase.status))
		})
	}
}

func TestGetFreeGroups(t *testing.T) {
	testCases := []struct {
		name       string
		presetName string
		setUp      func(*allocationtest.Node)
		expected   apis.FreeGroups
	}{
		{
			name:       "all GPUs free",
			presetName: "dgx-h100",
			setUp:      func(*allocationtest.Node) {},
			expected:   apis.FreeGroups{GPUs: 8, NVLink: 8, NUMA: 4, RDMA: 8},
		},
		{
			name:       "allocated GPUs on both NUMA nodes",
			presetName: "dgx-h100",
			setUp:      func(node *allocationtest.Node) { node.RunPodOnGPUs("a", 0, 4, 5) },
			expected:   apis.FreeGroups{GPUs: 5, NVLink: 5, NUMA: 3, RDMA: 5},
		},
		{
			name:       "reserved, shared and unhealthy GPUs",
			presetName: "dgx-h100",
			setUp: func(node *allocationtest.Node) {
				node.AddPods(node.RestrictToGPUs(podinfotest.NewGPUPod("reserved", 1), 0))
				node.RunPod(node.RestrictToGPUs(newSharePod("share", 1, 1000), 1))
				node.SetUnhealthyGPUs(4, 5)
			},
			expected: apis.FreeGroups{GPUs: 4, NVLink: 4, NUMA: 2, RDMA: 4},
		},
		{
			name:       "no NVLink and no NICs",
			presetName: "t4-4",
			setUp:      func(*allocationtest.Node) {},
			expected:   apis.FreeGroups{GPUs: 4, NVLink: 0, NUMA: 2, RDMA: 0},
		},
		{
			name:       "no free GPUs",
			presetName: "dgx-h100",
			setUp:      func(node *allocationtest.Node) { node.RunPod(podinfotest.NewGPUPod("a", 8)) },
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			node := newSharingNode(t, testCase.presetName)
			testCase.setUp(node)
			assert.Equal(t, testCase.expected, node.GetSnapshot().GetFreeGroups())
		})
	}
}
