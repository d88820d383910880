package informers

import (
	"context"
	"errors"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// StartNodeInformer calls onChange with each version of the named Node. It returns true
// when the informer has synced, or false if ctx is cancelled first.
//
// It calls onAPIOutage when the API server is unreachable and, after the initial sync, for every failed request
// and every relist, which indicates an API server restart. Outages are detected in the list and watch
// functions because the informer's WatchErrorHandler is called for neither a connection error nor a relist.
func StartNodeInformer(
	ctx context.Context, client corev1.CoreV1Interface, nodeName string, onChange func(*v1.Node), onAPIOutage func(),
) bool {
	selector := fields.OneTermEqualSelector("metadata.name", nodeName)
	listWatch := cache.NewListWatchFromClient(client.RESTClient(), "nodes", v1.NamespaceAll, selector)
	var hasSynced atomic.Bool
	detectOutage := func(isFullList bool, err error) {
		_, isStatusError := errors.AsType[*apierrors.StatusError](err)
		isUnreachable := err != nil && !isStatusError
		isWatchInterrupted := hasSynced.Load() && (isFullList || err != nil)
		if isUnreachable || isWatchInterrupted {
			onAPIOutage()
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				nodes, err := listWatch.ListWithContext(ctx, options)
				detectOutage(true, err)
				return nodes, err
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				watcher, err := listWatch.WatchWithContext(ctx, options)
				detectOutage(options.SendInitialEvents != nil, err)
				return watcher, err
			},
		},
		ObjectType: &v1.Node{},
		Handler:    newEventHandler(onChange, func(*v1.Node) {}),
	})
	go informer.RunWithContext(ctx)
	isSynced := cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	hasSynced.Store(isSynced)
	return isSynced
}
