package attest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// unschedulablePeriod is how long a pod must stay unbound after the scheduler first fails to allocate its claim.
const unschedulablePeriod = 2 * time.Second

// scheduleWorkload creates workload, waits until its pod is bound, and returns the allocated GPUs
// as the ResourceSlices of the pod's node describe them. It returns at least one GPU or an error.
func (r *runner) scheduleWorkload(ctx context.Context, workload workloadSpec) ([]gpuDevice, error) {
	if err := r.createWorkload(ctx, workload); err != nil {
		return nil, err
	}
	pod, err := r.waitForPod(ctx, workload.name, func(pod *v1.Pod) bool {
		return pod.Spec.NodeName != "" && len(pod.Status.ResourceClaimStatuses) > 0
	})
	if err != nil {
		return nil, err
	}
	nodeName := pod.Spec.NodeName
	claimName := ptr.Deref(pod.Status.ResourceClaimStatuses[0].ResourceClaimName, "")
	claim, err := r.client.ResourceV1().ResourceClaims(r.namespace).Get(ctx, claimName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("getting ResourceClaim %q: %w", claimName, err)
	}
	if claim.Status.Allocation == nil || len(claim.Status.Allocation.Devices.Results) == 0 {
		return nil, fmt.Errorf("the pod is bound to node %s, but its ResourceClaim has no allocated device", nodeName)
	}
	var gpus []gpuDevice
	for _, allocation := range claim.Status.Allocation.Devices.Results {
		gpuIndex := slices.IndexFunc(r.cluster.gpus, func(gpu gpuDevice) bool {
			return gpu.nodeName == nodeName && gpu.name == allocation.Device
		})
		if gpuIndex < 0 {
			return nil, fmt.Errorf("the pod is bound to node %s, whose ResourceSlices have no device %s",
				nodeName, allocation.Device)
		}
		gpus = append(gpus, r.cluster.gpus[gpuIndex])
	}
	return gpus, nil
}

// verifyProbe returns the probe's report. It returns an error unless checkerContainer
// exits with expectedExitCode and the pod can open exactly expectedGPUs.
func (r *runner) verifyProbe(
	ctx context.Context, podName string, expectedGPUs []gpuDevice, expectedExitCode int32,
) (apis.ProbeReport, error) {
	pod, err := r.waitForPod(ctx, podName, func(pod *v1.Pod) bool { return getCheckerTermination(pod) != nil })
	if err != nil {
		return apis.ProbeReport{}, err
	}
	if termination := getCheckerTermination(pod); termination.ExitCode != expectedExitCode {
		return apis.ProbeReport{}, fmt.Errorf("the probe exited with status %d, expected %d: %s",
			termination.ExitCode, expectedExitCode, termination.Message)
	}
	report, err := r.readProbeReport(ctx, podName)
	if err != nil {
		return apis.ProbeReport{}, fmt.Errorf("reading the probe's log: %w", err)
	}
	isMissing := func(gpu gpuDevice) bool { return !slices.Contains(report.UUIDs, gpu.uuid) }
	if len(report.GPUs) != len(expectedGPUs) || slices.ContainsFunc(expectedGPUs, isMissing) {
		return apis.ProbeReport{}, fmt.Errorf("the pod opens GPUs %v %v, which do not match its ResourceClaim",
			report.GPUs, report.UUIDs)
	}
	return report, nil
}

// getCheckerTermination returns nil until checkerContainer has exited.
func getCheckerTermination(pod *v1.Pod) *v1.ContainerStateTerminated {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == checkerContainer {
			return status.State.Terminated
		}
	}
	return nil
}

// readProbeReport waits until the log of reporterContainer contains a JSON report.
func (r *runner) readProbeReport(ctx context.Context, podName string) (apis.ProbeReport, error) {
	var report apis.ProbeReport
	logOptions := &v1.PodLogOptions{Container: reporterContainer}
	err := r.waitUntil(ctx, func() error {
		output, err := r.client.CoreV1().Pods(r.namespace).GetLogs(podName, logOptions).DoRaw(ctx)
		if err != nil {
			return err
		}
		// The NVIDIA driver may write warnings before and after the JSON object.
		startIndex := max(0, bytes.IndexByte(output, '{'))
		return json.NewDecoder(bytes.NewReader(output[startIndex:])).Decode(&report)
	})
	return report, err
}

// verifyUnschedulable creates workload, and returns an error unless the scheduler fails
// to allocate its claim and leaves the pod unbound for unschedulablePeriod.
func (r *runner) verifyUnschedulable(ctx context.Context, workload workloadSpec) error {
	if err := r.createWorkload(ctx, workload); err != nil {
		return err
	}
	// The message is matched because the first scheduling attempts fail for other reasons:
	// the ResourceClaim does not exist yet, or the DeviceClass is not in the scheduler's cache.
	var firstFailureTime time.Time
	pod, err := r.waitForPod(ctx, workload.name, func(pod *v1.Pod) bool {
		if firstFailureTime.IsZero() && strings.Contains(getUnschedulableMessage(pod), "cannot allocate all claims") {
			firstFailureTime = time.Now()
		}
		hasPeriodElapsed := !firstFailureTime.IsZero() && time.Since(firstFailureTime) > unschedulablePeriod
		return pod.Spec.NodeName != "" || hasPeriodElapsed
	})
	if err != nil {
		return err
	}
	if pod.Spec.NodeName != "" {
		return fmt.Errorf("the pod was bound to node %s", pod.Spec.NodeName)
	}
	return nil
}

// waitForPod returns the named pod when condition is true for it. A timeout error describes the pod's status.
func (r *runner) waitForPod(ctx context.Context, name string, condition func(*v1.Pod) bool) (*v1.Pod, error) {
	var matchingPod *v1.Pod
	err := r.waitUntil(ctx, func() error {
		pod, err := r.client.CoreV1().Pods(r.namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !condition(pod) {
			return errors.New(describePodStatus(pod))
		}
		matchingPod = pod
		return nil
	})
	return matchingPod, err
}

func describePodStatus(pod *v1.Pod) string {
	var text strings.Builder
	fmt.Fprintf(&text, "the pod is %s. %s", pod.Status.Phase, getUnschedulableMessage(pod))
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			fmt.Fprintf(&text, " %s: %s %s", status.Name, waiting.Reason, waiting.Message)
		}
	}
	return text.String()
}

// getUnschedulableMessage returns the message of the PodScheduled condition if its reason is Unschedulable, or "".
func getUnschedulableMessage(pod *v1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Reason == v1.PodReasonUnschedulable {
			return condition.Message
		}
	}
	return ""
}
