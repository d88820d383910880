package attest

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// The two containers of a pod share one ResourceClaim.
const (
	// checkerContainer runs `probe --expect` and exits.
	checkerContainer = "checker"
	// reporterContainer prints the probe's JSON report and keeps running, so that
	// the ResourceClaim stays allocated after checkerContainer has exited.
	reporterContainer = "reporter"
	podClaimName      = "gpus"
)

// workloadSpec describes a DeviceClass, a ResourceClaimTemplate and a pod.
type workloadSpec struct {
	// name is the name of the pod and of the template, and the prefix of the class's name.
	name string
	// selector is a CEL expression, in which the variable gpu has the driver's device attributes.
	selector string
	// needsNVLinkPair requests two GPUs of one NVLink group instead of one GPU.
	needsNVLinkPair bool
	needsNIC        bool
	// allowedNodes, if not nil, restricts the pod to these nodes.
	allowedNodes []string
	// expectedCapability is the argument of `probe --expect`.
	expectedCapability string
}

func (r *runner) createWorkload(ctx context.Context, workload workloadSpec) error {
	class := r.newDeviceClass(workload)
	if _, err := r.client.ResourceV1().DeviceClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating DeviceClass %s: %w", class.Name, err)
	}
	template := r.newClaimTemplate(workload, class.Name)
	_, err := r.client.ResourceV1().ResourceClaimTemplates(r.namespace).Create(ctx, template, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating ResourceClaimTemplate %s: %w", template.Name, err)
	}
	// The API server rejects pods in a new namespace until its default ServiceAccount exists.
	err = r.waitUntil(ctx, func() error {
		_, err := r.client.CoreV1().ServiceAccounts(r.namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("waiting for the default ServiceAccount: %w", err)
	}
	pod := r.newPod(workload)
	if _, err := r.client.CoreV1().Pods(r.namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating pod %s: %w", workload.name, err)
	}
	return nil
}

// deletePod releases the pod's GPUs, which the next check needs on a small cluster.
// It ignores errors: the pod may not exist, and deleting the namespace also deletes it.
func (r *runner) deletePod(ctx context.Context, name string) {
	_ = r.client.CoreV1().Pods(r.namespace).Delete(ctx, name, metav1.DeleteOptions{})
}

func (r *runner) newDeviceClass(workload workloadSpec) *resourceapi.DeviceClass {
	expression := fmt.Sprintf("device.driver == %[1]q && cel.bind(gpu, device.attributes[%[1]q], %[2]s)",
		apis.DriverName, workload.selector)
	return &resourceapi.DeviceClass{
		ObjectMeta: r.newObjectMeta(workload.name + "." + r.namespace),
		Spec: resourceapi.DeviceClassSpec{
			Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}},
		},
	}
}

func (r *runner) newClaimTemplate(workload workloadSpec, className string) *resourceapi.ResourceClaimTemplate {
	request := &resourceapi.ExactDeviceRequest{DeviceClassName: className, Count: 1}
	devices := resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{{Name: "gpus", Exactly: request}}}
	if workload.needsNVLinkPair {
		request.Count = 2
		groupAttribute := resourceapi.FullyQualifiedName(apis.Prefix + "nvlinkGroup")
		devices.Constraints = []resourceapi.DeviceConstraint{{MatchAttribute: &groupAttribute}}
	}
	return &resourceapi.ResourceClaimTemplate{
		ObjectMeta: r.newObjectMeta(workload.name),
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: resourceapi.ResourceClaimSpec{Devices: devices}},
	}
}

// newPod returns a pod that meets the restricted Pod Security Standard, which a cluster may enforce in every namespace.
func (r *runner) newPod(workload workloadSpec) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: r.newObjectMeta(workload.name),
		Spec: v1.PodSpec{
			Containers: []v1.Container{
				r.newProbeContainer(reporterContainer, "--hold", "-o", "json"),
				r.newProbeContainer(checkerContainer, "--expect="+workload.expectedCapability),
			},
			ResourceClaims: []v1.PodResourceClaim{
				{Name: podClaimName, ResourceClaimTemplateName: &workload.name},
			},
			RestartPolicy:                 v1.RestartPolicyNever,
			Tolerations:                   r.cluster.tolerations,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(2)),
			SecurityContext: &v1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				RunAsUser:      new(int64(65534)),
				SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if workload.needsNIC {
		pod.Annotations = map[string]string{apis.AnnotationNIC: "near-strict"}
	}
	if workload.allowedNodes != nil {
		pod.Spec.Affinity = newNodeNameAffinity(workload.allowedNodes)
	}
	return pod
}

func (r *runner) newProbeContainer(name string, args ...string) v1.Container {
	return v1.Container{
		Name:                     name,
		Image:                    r.image,
		ImagePullPolicy:          v1.PullIfNotPresent,
		Command:                  append([]string{"gpu-affinity", "probe"}, args...),
		Resources:                v1.ResourceRequirements{Claims: []v1.ResourceClaim{{Name: podClaimName}}},
		TerminationMessagePolicy: v1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &v1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
		},
	}
}

// newNodeNameAffinity has one term per node, because a matchFields requirement accepts only one value.
func newNodeNameAffinity(nodeNames []string) *v1.Affinity {
	var terms []v1.NodeSelectorTerm
	for _, nodeName := range nodeNames {
		terms = append(terms, v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{{
			Key:      metav1.ObjectNameField,
			Operator: v1.NodeSelectorOpIn,
			Values:   []string{nodeName},
		}}})
	}
	return &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: terms},
	}}
}
