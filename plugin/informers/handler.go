// Package informers watches the agent's Node, and the Pods that are bound or nominated to it.
package informers

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// newEventHandler returns a handler that calls onSet for each added or updated
// object, and onRemove for each deleted or replaced object.
func newEventHandler[T metav1.Object](onSet, onRemove func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { onSet(object.(T)) },
		UpdateFunc: func(oldObject, newObject any) {
			// A relist delivers an object that was deleted and recreated with the same name as one update.
			if oldObject.(T).GetUID() != newObject.(T).GetUID() {
				onRemove(oldObject.(T))
			}
			onSet(newObject.(T))
		},
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			if deleted, ok := object.(T); ok {
				onRemove(deleted)
			}
		},
	}
}
