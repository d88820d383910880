package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const workloadName = "workload"

// buildWorkloadManifest returns the JSON of a Pod with options, or of a controller that has that pod as its template.
func buildWorkloadManifest(t *testing.T, kind string, options ...Option) string {
	pod := NewPod(workloadName, options...)
	pod.Labels["app"] = "a"
	encodeTemplate := func(restartPolicy v1.RestartPolicy) []byte {
		template := v1.PodTemplateSpec{Labels: pod.Labels, Annotations: pod.Annotations, Spec: pod.Spec}
		template.Spec.RestartPolicy = restartPolicy
		encoded, err := json.Marshal(template)
		require.NoError(t, err)
		return encoded
	}
	formatObject := func(apiVersion, spec string) string {
		const format = `{"apiVersion": %q, "kind": %q, "metadata": {"name": %q}, "spec": %s}`
		return fmt.Sprintf(format, apiVersion, kind, workloadName, spec)
	}
	jobSpec := fmt.Sprintf(`{"template": %s}`, encodeTemplate(v1.RestartPolicyNever))
	switch kind {
	case "Pod":
		return encodePodManifest(t, pod)
	case "Job":
		return formatObject("batch/v1", jobSpec)
	case "CronJob":
		return formatObject("batch/v1", `{"schedule": "@daily", "jobTemplate": {"spec": `+jobSpec+`}}`)
	default:
		const format = `{"selector": {"matchLabels": {"app": "a"}}, "template": %s}`
		return formatObject("apps/v1", fmt.Sprintf(format, encodeTemplate(v1.RestartPolicyAlways)))
	}
}

func TestValidationCoversEveryWorkloadKind(t *testing.T) {
	for _, kind := range []string{"Pod", "Job", "CronJob", "Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			fixture := suite.NewFixture(t)
			createWithDryRun := func(options ...Option) error {
				manifest := buildWorkloadManifest(t, kind, options...)
				_, err := fixture.TryKubectl(manifest, "create", "--dry-run=server", "-f-")
				return err
			}
			err := createWithDryRun(WithInitContainer("init"), WithGPUs(1), WithTopologyMode("nvlink"))
			const expectedError = `unknown value "nvlink": use one of none, link, numa, link-strict, numa-strict`
			assert.ErrorContains(t, err, expectedError)
			assert.NoError(t, createWithDryRun(WithGPUs(1), WithTopologyMode(" NUMA ")), "case and spaces are ignored")
			assert.NoError(t, createWithDryRun(WithTopologyMode("nvlink")), "a pod without GPUs is not validated")
		})
	}
}

func TestValidationErrorNamesRemedy(t *testing.T) {
	for _, testCase := range []struct {
		name          string
		option        Option
		expectedError string
	}{
		{
			name:          "unknown NIC mode",
			option:        WithAnnotation(apis.AnnotationNIC, "close"),
			expectedError: "use one of none, near, near-strict",
		},
		{
			name:          "multi-line isolation value",
			option:        WithAnnotation(apis.AnnotationIsolation, "two\nlines"),
			expectedError: "use one of none, gpu, node",
		},
		{
			name:          "unknown node policy",
			option:        WithAnnotation(apis.AnnotationNodePolicy, "pack"),
			expectedError: "node-scheduler-policy: unknown",
		},
		{
			name:          "unknown device policy",
			option:        WithAnnotation(apis.AnnotationDevicePolicy, "pack"),
			expectedError: "use one of binpack, spread",
		},
		{
			name:          "misspelled nvidia.com key",
			option:        WithAnnotation("nvidia.com/device-topology", "link"),
			expectedError: "unknown annotation nvidia.com/device-topology:",
		},
		{
			name:          "misspelled gpu-affinity.nri.io key",
			option:        WithAnnotation(apis.Prefix+"nics", "near"),
			expectedError: "unknown annotation gpu-affinity.nri.io/nics:",
		},
		{
			name:          "memory with a unit",
			option:        WithLimit(apis.ResourceVGPUMemory, "10Gi"),
			expectedError: "for 10Gi, write 10240",
		},
		{
			name:          "cores above 100",
			option:        WithLimit(apis.ResourceVGPUCores, "150"),
			expectedError: "use at most 100",
		},
		{
			name:          "GPU count that overflows int64",
			option:        WithLimit(apis.ResourceVGPUNumber, "1e19"),
			expectedError: "nvidia.com/vgpu-number is a number of GPUs on one node: use at most 64",
		},
		{
			name:          "nvidia.com/gpu count that overflows int64",
			option:        WithLimit(apis.ResourceGPU, "1e19"),
			expectedError: "nvidia.com/gpu is a number of GPUs on one node: use at most 64",
		},
		{
			name:          "fractional GPU count",
			option:        WithLimit(apis.ResourceVGPUNumber, "500m"),
			expectedError: "must be an integer",
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			pod := NewPod("p", WithGPUs(1), testCase.option)
			_, err := suite.NewFixture(t).Pods().Create(t.Context(), pod, metav1.CreateOptions{})
			assert.ErrorContains(t, err, testCase.expectedError)
		})
	}
}

func TestValidationRejectsMisspelledKeys(t *testing.T) {
	for _, key := range []string{
		"nvidia.com/device-toplogy-mode", "nvidia.com/node-schedular-policy", "nvidia.com/exlcude-gpu-type",
		"nvida.com/include-gpu-uuid", "nvidia.io/node-scheduler-policy", "exclude-gpu-type",
		"nvidia.com/isolation", "nvidia.com/nic", "gpu-affinity/nic", "gpuaffinity/nic", "gpu-afinity.nri.io/nic",
	} {
		t.Run(key, func(t *testing.T) {
			pod := NewPod("p", WithGPUs(1), WithAnnotation(key, "x"))
			_, err := suite.NewFixture(t).Pods().Create(t.Context(), pod, metav1.CreateOptions{})
			assert.ErrorContains(t, err, "unknown annotation "+key+":")
		})
	}
}

func TestValidationAcceptsKeysOfOtherProjects(t *testing.T) {
	options := []Option{WithGPUs(64)}
	for _, key := range []string{
		"nvidia.com/vgpu-compute-policy", "nvidia.com/use-gputype", "nvidia.com/mig", "nvidia.com/nim",
		"hami.io/node-scheduler-policy", "example.com/isolation", "example.com/nic", "isolation",
	} {
		options = append(options, WithAnnotation(key, "x"))
	}
	suite.NewFixture(t).CreatePod("p", options...)
}

func TestNamespaceSelectorLimitsPoliciesAndExistingWorkloadScales(t *testing.T) {
	fixture := suite.NewFixture(t, "admission.namespaceSelector.matchLabels.gpus=new")
	checkPodIsMutated := func(expected bool) func(context.Context) error {
		return func(ctx context.Context) error {
			dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
			pod, err := fixture.Pods().Create(ctx, NewPod("p", WithGPUs(1)), dryRun)
			if err != nil {
				return err
			}
			actual := podinfo.RequiresPlugin(pod.Annotations)
			return framework.CheckCondition(actual == expected, "RequiresPlugin is %t, expected %t", actual, expected)
		}
	}
	fixture.WaitUntil("a pod in an unselected namespace is not mutated", checkPodIsMutated(false))
	invalidDeployment := buildWorkloadManifest(t, "Deployment", WithGPUs(1), WithTopologyMode("nvlink"))
	fixture.WaitUntil("an invalid Deployment is admitted", func(context.Context) error {
		_, err := fixture.TryKubectl(invalidDeployment, "create", "-f-")
		return err
	})

	fixture.RunKubectl("", "label", "namespace", fixture.Namespace, "gpus=new")
	fixture.WaitUntil("a pod in a selected namespace is mutated", checkPodIsMutated(true))
	fixture.RunKubectl("", "patch", "deployment", workloadName, "-p", `{"spec": {"replicas": 0}}`)
	_, err := fixture.TryKubectl("", "set", "image", "deployment/"+workloadName, "main=other")
	assert.ErrorContains(t, err, "unknown value")
}
