package inspect

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
)

// activePodSelector selects the pods whose resource requests the scheduler counts: bound and not terminated.
const activePodSelector = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"

func listNodeObjects(ctx context.Context, client corev1.CoreV1Interface) ([]*v1.Node, error) {
	nodes, err := listAllPages[*v1.Node](ctx, client.Nodes().List, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	return nodes, nil
}

// listActivePodsByNode returns the pods of all namespaces that match activePodSelector, keyed by node name.
func listActivePodsByNode(ctx context.Context, client corev1.CoreV1Interface) (map[string][]*v1.Pod, error) {
	options := metav1.ListOptions{FieldSelector: activePodSelector}
	pods, err := listAllPages[*v1.Pod](ctx, client.Pods(metav1.NamespaceAll).List, options)
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	podsByNode := map[string][]*v1.Pod{}
	for _, pod := range pods {
		podsByNode[pod.Spec.NodeName] = append(podsByNode[pod.Spec.NodeName], pod)
	}
	return podsByNode, nil
}

// listAllPages calls a typed client's List method page by page, which bounds the size of each API server response.
func listAllPages[Item, List runtime.Object](
	ctx context.Context,
	listPage func(context.Context, metav1.ListOptions) (List, error),
	options metav1.ListOptions,
) ([]Item, error) {
	listPager := pager.New(func(ctx context.Context, pageOptions metav1.ListOptions) (runtime.Object, error) {
		return listPage(ctx, pageOptions)
	})
	// Unlike ListPager.EachListItem, ListPager.List recovers from an expired continue token.
	list, _, err := listPager.List(ctx, options)
	if err != nil {
		return nil, err
	}
	var items []Item
	err = meta.EachListItem(list, func(object runtime.Object) error {
		items = append(items, object.(Item))
		return nil
	})
	return items, err
}
