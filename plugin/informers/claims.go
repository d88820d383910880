package informers

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// claimCollectionInterval is the period of collectUnusedClaims, and the timeout of each call.
const claimCollectionInterval = time.Minute

// collectUnusedClaims removes the prepared claims that no pod on the node uses, because kubelet never unprepares
// a claim that is missing from its own checkpoint. Each candidate is checked with the API server,
// because the informer can lag, and Manager has only the claims that a container references.
func (p *PodInformer) collectUnusedClaims(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, claimCollectionInterval)
	defer cancel()
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", p.NodeName).String()}
	for _, claim := range p.Manager.ListUnusedClaims() {
		logger := logrus.WithField("claim", claim.Namespace+"/"+claim.Name)
		pods, err := p.Client.Pods(claim.Namespace).List(ctx, options)
		if err != nil {
			logger.WithError(err).Warn("failed to list the pods that can use a prepared claim")
			return
		}
		if slices.ContainsFunc(pods.Items, func(pod v1.Pod) bool { return isUsingClaim(&pod, claim.Name) }) {
			continue
		}
		if p.Manager.RemoveClaimIfUnused(claim) {
			logger.Info("released a prepared claim that no pod uses")
		}
	}
}

// isUsingClaim reports whether pod has not terminated and references the ResourceClaim claimName of its namespace.
func isUsingClaim(pod *v1.Pod, claimName string) bool {
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return false
	}
	var names []*string
	for _, claim := range pod.Spec.ResourceClaims {
		names = append(names, claim.ResourceClaimName)
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		names = append(names, status.ResourceClaimName)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		names = append(names, &status.ResourceClaimName)
	}
	return slices.ContainsFunc(names, func(name *string) bool { return name != nil && *name == claimName })
}
