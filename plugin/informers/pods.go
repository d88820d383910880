package informers

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

const (
	// nominationGracePeriod delays the release of a nominated pod's reservation. When the pod is bound,
	// the informer for nominated pods can report its deletion before the informer for bound pods adds it.
	nominationGracePeriod = 500 * time.Millisecond
	// informerSyncTimeout is how long the informer for bound pods has to deliver a pod that
	// FetchPod added. After that, the pod's existence is checked with the API server.
	informerSyncTimeout = time.Minute
)

// PodInformer updates an allocation.Manager with the pods that are bound or nominated to one node.
type PodInformer struct {
	Client   corev1.CoreV1Interface
	NodeName string
	Manager  *allocation.Manager
	// ServeNvidiaGPU is passed to podinfo.FromPod.
	ServeNvidiaGPU bool

	boundPods     cache.Store
	nominatedPods cache.Store
}

// Start runs the informers and collectUnusedClaims until ctx is cancelled. It returns true
// when Manager has received the initial list of pods, or false if ctx is cancelled first.
func (p *PodInformer) Start(ctx context.Context) bool {
	var boundInformer, nominatedInformer cache.Controller
	p.boundPods, boundInformer = p.newInformer(fields.Set{"spec.nodeName": p.NodeName}, p.Manager.RemovePod)
	// The API server indexes pod watches by spec.nodeName. Selecting the empty
	// value avoids evaluating this watch for every event of every bound pod.
	nominatedSelector := fields.Set{"spec.nodeName": "", "status.nominatedNodeName": p.NodeName}
	p.nominatedPods, nominatedInformer = p.newInformer(nominatedSelector, p.scheduleNominationRemoval)
	go boundInformer.RunWithContext(ctx)
	go nominatedInformer.RunWithContext(ctx)
	go wait.UntilWithContext(ctx, p.collectUnusedClaims, claimCollectionInterval)
	return cache.WaitForCacheSync(ctx.Done(), boundInformer.HasSynced, nominatedInformer.HasSynced)
}

func (p *PodInformer) newInformer(selector fields.Set, onRemove func(*podinfo.Pod)) (cache.Store, cache.Controller) {
	listWatch := cache.NewListWatchFromClient(p.Client.RESTClient(), "pods", v1.NamespaceAll, selector.AsSelector())
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: listWatch,
		ObjectType:    &v1.Pod{},
		// The store keeps a podinfo.Pod, which needs less memory than the full v1.Pod.
		Transform: func(object any) (any, error) {
			if pod, ok := object.(*v1.Pod); ok {
				return podinfo.FromPod(pod, p.ServeNvidiaGPU), nil
			}
			return object, nil
		},
		Handler: newEventHandler(p.Manager.SetPod, onRemove),
	})
}

// scheduleNominationRemoval removes pod from Manager after nominationGracePeriod, unless it is nominated again.
func (p *PodInformer) scheduleNominationRemoval(pod *podinfo.Pod) {
	time.AfterFunc(nominationGracePeriod, func() {
		if !hasPod(p.nominatedPods, pod) {
			p.Manager.RemovePod(pod)
		}
	})
}

// FetchPod gets one pod from the API server and adds it to Manager, without waiting for the informer.
// It returns an error if the pod has a different UID or is not bound to NodeName.
func (p *PodInformer) FetchPod(ctx context.Context, namespace, name string, uid types.UID) error {
	pod, err := p.Client.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("getting pod %s/%s: %w", namespace, name, err)
	}
	if pod.UID != uid || pod.Spec.NodeName != p.NodeName {
		return fmt.Errorf("pod %s/%s has been replaced: expected UID %q on node %q, found UID %q on node %q",
			namespace, name, uid, p.NodeName, pod.UID, pod.Spec.NodeName)
	}
	info := podinfo.FromPod(pod, p.ServeNvidiaGPU)
	if !p.Manager.HasBoundPod(uid) {
		p.Manager.SetPod(info)
		p.scheduleDeletionCheck(info)
	}
	return nil
}

// scheduleDeletionCheck prevents a pod that FetchPod added from leaking its allocation. The informer
// sends no delete event for it if it sent that event just before FetchPod added the pod, or never
// received the pod. The check repeats until the informer has the pod or the pod is deleted.
func (p *PodInformer) scheduleDeletionCheck(pod *podinfo.Pod) {
	time.AfterFunc(informerSyncTimeout, func() {
		if hasPod(p.boundPods, pod) {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), informerSyncTimeout)
		defer cancel()
		current, err := p.Client.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || (err == nil && current.UID != pod.UID) {
			p.Manager.RemovePod(pod)
			return
		}
		p.scheduleDeletionCheck(pod)
	})
}

// hasPod reports whether store has a pod with the same namespace, name and UID.
func hasPod(store cache.Store, pod *podinfo.Pod) bool {
	stored, found, _ := store.GetByKey(pod.Key())
	return found && stored.(*podinfo.Pod).UID == pod.UID
}
