// Package attest tests whether a cluster places pods by GPU topology through DRA,
// as Kubernetes' AI-conformance proposal KAR-0005 describes. That proposal was
// not adopted, so a passing result is not a conformance certification.
//
// It uses only the Kubernetes API. Each check creates a DeviceClass, a ResourceClaimTemplate
// and a pod, and compares the ResourceSlices, the allocation of the ResourceClaim, and the
// devices that `gpu-affinity probe` can open in the pod.
package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	// runLabel is on every object that a run creates. Its value is the run's namespace.
	runLabel = "gpu-affinity.nri.io/attest"

	// defaultTimeout is long enough to pull the image.
	defaultTimeout      = 3 * time.Minute
	pollInterval        = 200 * time.Millisecond
	cleanupTimeout      = 2 * time.Minute
	cleanupPollInterval = 500 * time.Millisecond
)

// Options configure a run.
type Options struct {
	// Image must have gpu-affinity on its PATH. The default is the image of the agent DaemonSet.
	Image string
	// Timeout is the timeout of each wait. The default is three minutes.
	Timeout time.Duration
}

// runner runs the checks of one attestation.
type runner struct {
	client    kubernetes.Interface
	cluster   clusterInfo
	namespace string
	image     string
	timeout   time.Duration
}

// Run runs every check, and deletes the objects that it created even if ctx is canceled.
// A failed check is a Result of the report. An error means that a check could not run or that cleanup failed.
func Run(ctx context.Context, client kubernetes.Interface, options Options) (Report, error) {
	cluster, err := readClusterInfo(ctx, client)
	if err != nil {
		return Report{}, err
	}
	report := Report{
		KubernetesVersion: cluster.kubernetesVersion,
		Image:             cmp.Or(options.Image, cluster.agentImage),
		SimulatedNodes:    cluster.simulatedNodes,
		Results:           []Result{checkResourceSlices(cluster)},
	}
	if !report.HasPassed() {
		return report, nil
	}
	if report.Image == "" {
		return report, errors.New("the cluster has no gpu-affinity DaemonSet to provide the default image; set IMAGE")
	}
	checkRunner := &runner{
		client:  client,
		cluster: cluster,
		// With generateName, cleanup would not know the name after an interrupted create request.
		namespace: "gpu-affinity-attest-" + rand.String(6),
		image:     report.Image,
		timeout:   cmp.Or(options.Timeout, defaultTimeout),
	}
	results, runErr := checkRunner.runChecks(ctx)
	report.Results = append(report.Results, results...)
	cleanupErr := checkRunner.deleteObjects(context.WithoutCancel(ctx))
	return report, errors.Join(runErr, cleanupErr)
}

// runChecks creates the namespace and runs the checks in sequence.
// If ctx is canceled, it returns the results of the checks that had completed.
func (r *runner) runChecks(ctx context.Context) ([]Result, error) {
	namespace := &v1.Namespace{ObjectMeta: r.newObjectMeta(r.namespace)}
	if _, err := r.client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("creating namespace %s: %w", r.namespace, err)
	}
	var results []Result
	for _, check := range r.listChecks() {
		checkResults := check(ctx)
		if ctx.Err() != nil {
			return results, context.Cause(ctx)
		}
		results = append(results, checkResults...)
	}
	return results, nil
}

func (r *runner) newObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{runLabel: r.namespace}}
}

// waitUntil polls check until it returns nil. After r.timeout it returns the last error of check.
func (r *runner) waitUntil(ctx context.Context, check func() error) error {
	var lastErr error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, r.timeout, true, func(context.Context) (bool, error) {
		lastErr = check()
		return lastErr == nil, nil
	})
	if err != nil {
		return fmt.Errorf("timed out after %s: %w", r.timeout, lastErr)
	}
	return nil
}

// deleteObjects deletes the run's DeviceClasses and namespace, and waits until the namespace no longer exists.
func (r *runner) deleteObjects(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	selector := runLabel + "=" + r.namespace
	classesErr := r.client.ResourceV1().DeviceClasses().
		DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector})
	deleteNamespace := func(ctx context.Context) (bool, error) {
		err := r.client.CoreV1().Namespaces().Delete(ctx, r.namespace, metav1.DeleteOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		if apierrors.IsConflict(err) { // the namespace is terminating
			return false, nil
		}
		return false, err
	}
	namespaceErr := wait.PollUntilContextCancel(ctx, cleanupPollInterval, true, deleteNamespace)
	if err := errors.Join(classesErr, namespaceErr); err != nil {
		return fmt.Errorf("cleaning up (to finish, run `kubectl delete namespaces,deviceclasses -l %s`): %w",
			selector, err)
	}
	return nil
}
