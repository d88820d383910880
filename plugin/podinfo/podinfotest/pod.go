// Package podinfotest builds Pods for tests, with the fields that the API server and the admission policy set.
package podinfotest

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// NodeName is the default spec.nodeName.
const NodeName = "node"

// Pod is a builder. Each With method modifies the wrapped v1.Pod in place and returns the builder.
type Pod struct{ *v1.Pod }

// New returns a pod without containers, in the default namespace and bound to NodeName. Its UID equals name.
func New(name string) Pod {
	return Pod{&v1.Pod{
		Namespace:       "default",
		Name:            name,
		UID:             types.UID(name),
		ResourceVersion: "1",
		Annotations:     map[string]string{},
		Spec:            v1.PodSpec{NodeName: NodeName, RestartPolicy: v1.RestartPolicyAlways},
		Status:          v1.PodStatus{Phase: v1.PodPending},
	}}
}

// NewGPUPod returns a pod that requires the NRI plugins and has one container, "main", with gpuCount GPUs.
func NewGPUPod(name string, gpuCount int, extraLimits ...Limit) Pod {
	return New(name).WithContainer("main", append(extraLimits, NewGPULimit(gpuCount))...).WithRequiredPlugins()
}

// Limit is one resource limit of a container. The container's request is set to the same value.
type Limit struct {
	Name  v1.ResourceName
	Value int
}

// NewGPULimit returns a limit on apis.ResourceVGPUNumber.
func NewGPULimit(gpuCount int) Limit { return NewLimit(apis.ResourceVGPUNumber, gpuCount) }

// NewGPUMemoryLimit returns a limit on apis.ResourceVGPUMemory.
func NewGPUMemoryLimit(memoryMiB int) Limit { return NewLimit(apis.ResourceVGPUMemory, memoryMiB) }

// NewLimit returns a limit on the named resource.
func NewLimit(name v1.ResourceName, value int) Limit { return Limit{Name: name, Value: value} }

func newContainer(name string, limits []Limit) v1.Container {
	resources := v1.ResourceList{}
	for _, limit := range limits {
		resources[limit.Name] = *resource.NewQuantity(int64(limit.Value), resource.DecimalSI)
	}
	return v1.Container{Name: name, Resources: v1.ResourceRequirements{Limits: resources, Requests: resources}}
}

// WithContainer adds an app container.
func (p Pod) WithContainer(name string, limits ...Limit) Pod {
	p.Spec.Containers = append(p.Spec.Containers, newContainer(name, limits))
	return p
}

// WithInitContainer adds an init container.
func (p Pod) WithInitContainer(name string, limits ...Limit) Pod {
	p.Spec.InitContainers = append(p.Spec.InitContainers, newContainer(name, limits))
	return p
}

// WithSidecar adds an init container with restartPolicy Always.
func (p Pod) WithSidecar(name string, limits ...Limit) Pod {
	sidecar := newContainer(name, limits)
	sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	p.Spec.InitContainers = append(p.Spec.InitContainers, sidecar)
	return p
}

// WithClaimContainer adds an app container that references one request of a
// ResourceClaim, or all of its requests if requestName is empty.
func (p Pod) WithClaimContainer(name, claimName, requestName string) Pod {
	p.Spec.Containers = append(p.Spec.Containers, v1.Container{
		Name:      name,
		Resources: v1.ResourceRequirements{Claims: []v1.ResourceClaim{{Name: claimName, Request: requestName}}},
	})
	hasClaimName := func(claim v1.PodResourceClaim) bool { return claim.Name == claimName }
	if !slices.ContainsFunc(p.Spec.ResourceClaims, hasClaimName) {
		claim := v1.PodResourceClaim{Name: claimName, ResourceClaimName: &claimName}
		p.Spec.ResourceClaims = append(p.Spec.ResourceClaims, claim)
	}
	return p
}

// WithAnnotation sets one annotation.
func (p Pod) WithAnnotation(key, value string) Pod {
	p.Annotations[key] = value
	return p
}

// WithTopologyMode sets apis.AnnotationTopologyMode.
func (p Pod) WithTopologyMode(mode string) Pod {
	return p.WithAnnotation(apis.AnnotationTopologyMode, mode)
}

// WithRequiredPlugins sets apis.AnnotationRequiredPlugins to the value that the admission policy sets on a GPU pod.
func (p Pod) WithRequiredPlugins() Pod {
	return p.WithAnnotation(apis.AnnotationRequiredPlugins, `["`+apis.PluginName+`","`+apis.ValidatorPluginName+`"]`)
}

// WithNamespace sets metadata.namespace.
func (p Pod) WithNamespace(namespace string) Pod {
	p.Namespace = namespace
	return p
}

// WithNodeName sets spec.nodeName. An empty nodeName makes the pod unbound.
func (p Pod) WithNodeName(nodeName string) Pod {
	p.Spec.NodeName = nodeName
	return p
}

// WithNodeSelector replaces spec.nodeSelector with one label.
func (p Pod) WithNodeSelector(key, value string) Pod {
	p.Spec.NodeSelector = map[string]string{key: value}
	return p
}

// WithRestartPolicy sets spec.restartPolicy.
func (p Pod) WithRestartPolicy(policy v1.RestartPolicy) Pod {
	p.Spec.RestartPolicy = policy
	return p
}

// WithGuaranteedQoS sets status.qosClass to Guaranteed.
func (p Pod) WithGuaranteedQoS() Pod {
	p.Status.QOSClass = v1.PodQOSGuaranteed
	return p
}

// WithPhase sets status.phase.
func (p Pod) WithPhase(phase v1.PodPhase) Pod {
	p.Status.Phase = phase
	return p
}

// WithDeletionTimestamp marks the pod as terminating.
func (p Pod) WithDeletionTimestamp() Pod {
	p.DeletionTimestamp = &metav1.Time{}
	return p
}

// WithController replaces metadata.ownerReferences with one controller reference.
func (p Pod) WithController(apiVersion, kind string) Pod {
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Controller: new(true)}}
	return p
}

// ToPodInfo calls podinfo.FromPod with serveNvidiaGPU set to true.
func (p Pod) ToPodInfo() *podinfo.Pod { return podinfo.FromPod(p.Pod, true) }
