// Package rescheduler handles pending pods: pods that are bound to the node but cannot be allocated GPUs.
package rescheduler

import (
	"cmp"
	"context"
	"time"

	"github.com/sirupsen/logrus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

const (
	// ReconcileInterval is the interval at which the caller should run Reconcile.
	ReconcileInterval = 5 * time.Second
	// allocationTimeout is how long a replaceable pod is pending before it is deleted.
	allocationTimeout = time.Minute
)

// Controller emits a WaitingForGPUs Event for each pending pod. After allocationTimeout it deletes
// the pod if podinfo.Pod.Replaceable is true, so that a replacement can be scheduled to another node.
type Controller struct {
	Pods   corev1.PodsGetter
	Events record.EventRecorder

	// pendingSince has the start of each pending pod's allocationTimeout.
	pendingSince map[types.UID]time.Time
}

// Reconcile processes the pending pods in snapshot. It attempts to delete at most one pod.
func (c *Controller) Reconcile(ctx context.Context, snapshot allocation.Snapshot, now time.Time) {
	pendingSince := map[types.UID]time.Time{}
	hasAttemptedDeletion := false
	for _, status := range snapshot.Pods {
		pendingReason := snapshot.GetPendingReason(status)
		if pendingReason == nil {
			continue
		}
		pod := status.Pod
		startTime := cmp.Or(c.pendingSince[pod.UID], now)
		pendingSince[pod.UID] = startTime
		if startTime.Equal(now) {
			c.Events.Event(pod.Reference(), v1.EventTypeWarning, apis.ReasonWaitingForGPUs, pendingReason.Error())
		}
		// The replacement of a pod with a ValidationError would have the same error.
		isDeletable := pod.Replaceable && pod.ValidationError == nil
		if hasAttemptedDeletion || !isDeletable || now.Sub(startTime) < allocationTimeout {
			continue
		}
		hasAttemptedDeletion = true
		// Restart the timeout, so that a pod whose deletion keeps failing does not starve the other pods.
		pendingSince[pod.UID] = now
		c.deletePod(ctx, pod, pendingReason)
	}
	c.pendingSince = pendingSince
}

func (c *Controller) deletePod(ctx context.Context, pod *podinfo.Pod, pendingReason error) {
	// The preconditions prevent the deletion of a pod that has changed since the snapshot.
	err := c.Pods.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion},
	})
	if err != nil {
		logrus.WithError(err).WithField("pod", pod.Key()).Warn("failed to delete pending pod for rescheduling")
		return
	}
	c.Events.Eventf(pod.Reference(), v1.EventTypeWarning, apis.ReasonRescheduling,
		"deleted the pod before it started, so that its replacement can be scheduled to another node: %v",
		pendingReason)
}
