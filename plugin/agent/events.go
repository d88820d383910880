package agent

import (
	"github.com/sirupsen/logrus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

func newEventRecorder(client kubernetes.Interface, nodeName string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: 128}))
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.CoreV1().Events(v1.NamespaceAll)})
	return broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: apis.PluginName, Host: nodeName})
}

// recordAvailabilityEvent implements labeller.Options.OnAvailabilityChange.
func (a *agent) recordAvailabilityEvent(unavailableReason string) {
	if unavailableReason == "" {
		a.recordNodeEvent(v1.EventTypeNormal, apis.ReasonGPUsAdvertised, "the node advertises its GPUs again")
	} else {
		a.recordNodeEvent(v1.EventTypeWarning, apis.ReasonGPUsNotAdvertised, unavailableReason)
	}
}

// recordHealthEvent implements inventory.Monitor.OnHealthChange.
func (a *agent) recordHealthEvent(isHealthy bool, message string) {
	if isHealthy {
		a.recordNodeEvent(v1.EventTypeNormal, apis.ReasonGPURecovered, message)
	} else {
		a.recordNodeEvent(v1.EventTypeWarning, apis.ReasonGPUFault, message)
	}
}

// recordNodeEvent logs message, and records it as an Event if the informer has delivered the Node.
func (a *agent) recordNodeEvent(eventType, reason, message string) {
	logrus.WithField("reason", reason).Info(message)
	if node := a.node.Load(); node != nil {
		reference := &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
		a.eventRecorder.Event(reference, eventType, reason, message)
	}
}
