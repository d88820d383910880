// Package workload builds the pods that tests and benchmarks run.
package workload

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

// Option mutates a pod. *current points to the most recently added container, to which container options apply.
type Option func(pod *v1.Pod, current **v1.Container)

// NewPod returns a pod with one container, "main", that runs until it receives SIGTERM. It applies options in order.
func NewPod(name string, options ...Option) *v1.Pod {
	pod := &v1.Pod{
		Name:        name,
		Annotations: map[string]string{},
		Labels:      map[string]string{},
		Spec: v1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
		},
	}
	current := appendContainer(&pod.Spec.Containers, "main")
	for _, option := range options {
		option(pod, &current)
	}
	return pod
}

// NewReplicaSet returns a ReplicaSet that uses pod as its template. It adds the selector's label to pod.
func NewReplicaSet(pod *v1.Pod, replicaCount int32) *appsv1.ReplicaSet {
	pod.Labels["set"] = pod.Name
	return &appsv1.ReplicaSet{
		Name: pod.Name,
		Spec: appsv1.ReplicaSetSpec{
			Replicas: &replicaCount,
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"set": pod.Name}},
			Template: v1.PodTemplateSpec{Labels: pod.Labels, Annotations: pod.Annotations, Spec: pod.Spec},
		},
	}
}

// appendContainer appends a container with the toolbox image to containers, and returns a pointer to the new element.
func appendContainer(containers *[]v1.Container, name string) *v1.Container {
	*containers = append(*containers, v1.Container{
		Name:      name,
		Image:     cluster.ToolboxImage,
		Resources: v1.ResourceRequirements{Limits: v1.ResourceList{}},
	})
	return &(*containers)[len(*containers)-1]
}

// WithPodMutation applies mutate to the pod.
func WithPodMutation(mutate func(*v1.Pod)) Option {
	return func(pod *v1.Pod, _ **v1.Container) { mutate(pod) }
}

// WithContainerMutation applies mutate to the current container.
func WithContainerMutation(mutate func(*v1.Container)) Option {
	return func(_ *v1.Pod, current **v1.Container) { mutate(*current) }
}

// WithContainer adds an app container.
func WithContainer(name string) Option {
	return func(pod *v1.Pod, current **v1.Container) { *current = appendContainer(&pod.Spec.Containers, name) }
}

// WithInitContainer adds an init container that logs a probe report and exits.
func WithInitContainer(name string) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		*current = appendContainer(&pod.Spec.InitContainers, name)
		(*current).Command = []string{"gpu-affinity", "probe", "-o", "json"}
	}
}

// WithSidecar adds an init container with restartPolicy Always.
func WithSidecar(name string) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		*current = appendContainer(&pod.Spec.InitContainers, name)
		(*current).RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	}
}

// WithLimit sets a resource limit of the current container. The API server defaults the request to the limit.
func WithLimit(name v1.ResourceName, quantity string) Option {
	return WithContainerMutation(func(container *v1.Container) {
		container.Resources.Limits[name] = resource.MustParse(quantity)
	})
}

// WithGPUs sets the nvidia.com/vgpu-number limit of the current container.
func WithGPUs(gpuCount int) Option {
	return WithLimit(apis.ResourceVGPUNumber, strconv.Itoa(gpuCount))
}

// WithExactGPUs requests the GPUs of machine at gpuIndexes, by restricting the pod to their UUIDs.
func WithExactGPUs(machine *topology.Machine, gpuIndexes ...int) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		WithGPUs(len(gpuIndexes))(pod, current)
		uuids := machine.ListUUIDs(topology.NewGPUSet(gpuIndexes...))
		pod.Annotations[apis.AnnotationIncludeUUIDs] = strings.Join(uuids, ",")
	}
}

// WithGuaranteedQoS sets the CPU and memory limits of the current container.
func WithGuaranteedQoS(cpu, memory string) Option {
	return func(pod *v1.Pod, current **v1.Container) {
		WithLimit(v1.ResourceCPU, cpu)(pod, current)
		WithLimit(v1.ResourceMemory, memory)(pod, current)
	}
}

// WithCommand sets the command of the current container.
func WithCommand(command ...string) Option {
	return WithContainerMutation(func(container *v1.Container) { container.Command = command })
}

// WithAnnotation sets a pod annotation.
func WithAnnotation(key, value string) Option {
	return WithPodMutation(func(pod *v1.Pod) { pod.Annotations[key] = value })
}

// WithTopologyMode sets the nvidia.com/device-topology-mode annotation.
func WithTopologyMode(mode string) Option { return WithAnnotation(apis.AnnotationTopologyMode, mode) }

// WithNodeSelector replaces the pod's nodeSelector with one label.
func WithNodeSelector(key, value string) Option {
	return WithPodMutation(func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} })
}

// WithHostnameSelector restricts the scheduler to one node.
func WithHostnameSelector(nodeName string) Option {
	return WithNodeSelector(v1.LabelHostname, nodeName)
}

// WithNodeName sets spec.nodeName, which bypasses the scheduler.
func WithNodeName(nodeName string) Option {
	return WithPodMutation(func(pod *v1.Pod) { pod.Spec.NodeName = nodeName })
}

// WithRestartPolicyNever sets the pod's restartPolicy to Never.
func WithRestartPolicyNever() Option {
	return WithPodMutation(func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever })
}
