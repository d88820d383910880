package framework

import (
	"context"
	"encoding/json"
	"os"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

// Pods returns the pod client for the test's namespace.
func (f *Fixture) Pods() corev1.PodInterface { return f.Client.CoreV1().Pods(f.Namespace) }

// CreatePod creates a pod and returns it with the mutations of admission applied.
func (f *Fixture) CreatePod(name string, options ...workload.Option) *v1.Pod {
	f.Helper()
	pod, err := f.Pods().Create(f.Context(), workload.NewPod(name, options...), metav1.CreateOptions{})
	require.NoError(f, err)
	return pod
}

// WaitForPolicy waits until admission adds a limit for resourceName to a dry run of pod.
// The API server loads a changed admission policy asynchronously.
func (f *Fixture) WaitForPolicy(pod *v1.Pod, resourceName v1.ResourceName) {
	f.Helper()
	f.WaitUntil("the admission policy adds "+string(resourceName), func(ctx context.Context) error {
		admitted, err := f.Pods().Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		limits := admitted.Spec.Containers[0].Resources.Limits
		return CheckCondition(!limits.Name(resourceName, "").IsZero(), "limits: %v", limits)
	})
}

// StartPod creates a pod and waits until it is running.
func (f *Fixture) StartPod(name string, options ...workload.Option) *v1.Pod {
	f.Helper()
	f.CreatePod(name, options...)
	return f.WaitForPodRunning(name)
}

// StartStaticPod runs pod as a static pod on node, which works without the API server.
// The returned function removes the manifest.
func (f *Fixture) StartStaticPod(node *cluster.Node, pod *v1.Pod) (stopPod func()) {
	f.Helper()
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Namespace = f.Namespace
	manifest, err := json.Marshal(pod)
	require.NoError(f, err)
	path := node.ResolvePath("/var/lib/config/static/" + pod.Name + ".json")
	require.NoError(f, renameio.WriteFile(path, manifest, 0o644))
	f.WaitForPID(node, pod.Name+"-"+node.Name)
	return func() { require.NoError(f, os.Remove(path)) }
}

// WaitForPod waits until predicate is true for the named pod, and returns the pod.
func (f *Fixture) WaitForPod(name, description string, predicate func(*v1.Pod) bool) *v1.Pod {
	f.Helper()
	var pod *v1.Pod
	f.WaitUntil("pod "+name+" "+description, func(ctx context.Context) error {
		var err error
		pod, err = f.Pods().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return CheckCondition(predicate(pod), "pod status: %+v", pod.Status)
	})
	return pod
}

// WaitForPodRunning waits until the named pod and all its app containers are running, and returns the pod.
func (f *Fixture) WaitForPodRunning(name string) *v1.Pod {
	f.Helper()
	isNotRunning := func(status v1.ContainerStatus) bool { return status.State.Running == nil }
	return f.WaitForPod(name, "is running", func(pod *v1.Pod) bool {
		return pod.Status.Phase == v1.PodRunning && !slices.ContainsFunc(pod.Status.ContainerStatuses, isNotRunning)
	})
}

// WaitForPodFailed waits until the named pod is in phase Failed, and returns the pod.
func (f *Fixture) WaitForPodFailed(name string) *v1.Pod {
	f.Helper()
	return f.WaitForPod(name, "has failed", func(pod *v1.Pod) bool { return pod.Status.Phase == v1.PodFailed })
}

// WaitForContainerRestart waits until the first app container of the named pod has a nonzero RestartCount.
func (f *Fixture) WaitForContainerRestart(podName string) {
	f.Helper()
	f.WaitForPod(podName, "has restarted", func(pod *v1.Pod) bool {
		return pod.Status.ContainerStatuses[0].RestartCount > 0
	})
}

// WaitForPodUnschedulable waits until the scheduler has marked the named pod Unschedulable.
func (f *Fixture) WaitForPodUnschedulable(name string) {
	f.Helper()
	f.WaitForPod(name, "is unschedulable", func(pod *v1.Pod) bool {
		conditions := pod.Status.Conditions
		return pod.Spec.NodeName == "" && len(conditions) > 0 && conditions[0].Reason == v1.PodReasonUnschedulable
	})
}

// AssertNeverStarted fails the test if an app container of the named pod has been created.
func (f *Fixture) AssertNeverStarted(name string) {
	f.Helper()
	pod, err := f.Pods().Get(f.Context(), name, metav1.GetOptions{})
	require.NoError(f, err)
	for _, status := range pod.Status.ContainerStatuses {
		require.Empty(f, status.ContainerID, "container %s of pod %s was created", status.Name, name)
	}
}

// SnapshotPods records the PID and the probe report of the container "main" in each named pod.
// The returned function fails the test if either has changed.
func (f *Fixture) SnapshotPods(node *cluster.Node, podNames ...string) (assertNotRestarted func()) {
	f.Helper()
	pids := map[string]int{}
	reports := map[string]apis.ProbeReport{}
	for _, name := range podNames {
		f.WaitForPodRunning(name)
		pids[name] = f.WaitForPID(node, name)
		reports[name] = f.ProbeContainer(name)
	}
	return func() {
		f.Helper()
		for _, name := range podNames {
			f.WaitForPodRunning(name)
			require.Equal(f, pids[name], f.WaitForPID(node, name), "pod %s was restarted", name)
			require.Equal(f, reports[name], f.ProbeContainer(name), "the devices or CPUs of pod %s changed", name)
		}
	}
}

// DeletePod deletes the named pod and waits until the API server returns NotFound for it.
func (f *Fixture) DeletePod(name string) {
	f.Helper()
	require.NoError(f, f.Pods().Delete(f.Context(), name, metav1.DeleteOptions{}))
	f.WaitUntil("pod "+name+" is deleted", func(ctx context.Context) error {
		_, err := f.Pods().Get(ctx, name, metav1.GetOptions{})
		return CheckCondition(apierrors.IsNotFound(err), "expected NotFound, received error %v", err)
	})
}
