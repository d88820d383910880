package framework

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WaitForEvent waits for an Event whose reason or message contains substring, and returns its message.
// objectName is the name of a Node, or of a pod in the test's namespace.
func (f *Fixture) WaitForEvent(objectName, substring string) string {
	f.Helper()
	var message string
	description := fmt.Sprintf("%s has an Event that contains %q", objectName, substring)
	f.WaitUntil(description, func(ctx context.Context) error {
		options := metav1.ListOptions{FieldSelector: "involvedObject.name=" + objectName}
		events, err := f.Client.CoreV1().Events(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			isInScope := event.Namespace == f.Namespace || event.InvolvedObject.Kind == "Node"
			if isInScope && strings.Contains(event.Reason+" "+event.Message, substring) {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("none of %d Events matches", len(events.Items))
	})
	return message
}
