package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestValidatorConfigureByRuntimeVersion(t *testing.T) {
	testCases := []struct {
		name             string
		nriVersion       string
		expectValidation bool
	}{
		{name: "earlier minor version", nriVersion: "v0.10.0", expectValidation: true},
		{name: "earlier patch version", nriVersion: "v0.12.4", expectValidation: true},
		{name: "pseudo-version", nriVersion: "v0.12.5-0.20260101000000-0123456789ab", expectValidation: true},
		{name: "empty version", nriVersion: "", expectValidation: true},
		{name: "malformed version", nriVersion: "unknown", expectValidation: true},
		{name: "api.DevelVersion", nriVersion: api.DevelVersion, expectValidation: true},
		{name: "api.UnknownVersion", nriVersion: api.UnknownVersion, expectValidation: true},
		{name: "first version with failure policies", nriVersion: "v0.12.5"},
		{name: "later patch version", nriVersion: "v0.12.10"},
		{name: "later minor version", nriVersion: "v0.13.0"},
		{name: "later major version", nriVersion: "v1.0.0"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			validator := &adjustmentValidator{getRuntimeNRIVersion: func() string { return testCase.nriVersion }}
			eventMask, err := validator.Configure(t.Context(), "", "containerd", "")
			require.NoError(t, err)
			assert.NotZero(t, eventMask, "an empty event mask subscribes to all events")
			assert.Equal(t, testCase.expectValidation, eventMask.IsSet(api.Event_VALIDATE_CONTAINER_ADJUSTMENT))
		})
	}
}

func TestValidateContainerAdjustment(t *testing.T) {
	validateAdjustment := func(pod podinfotest.Pod, adjustment *api.ContainerAdjustment) error {
		validator := &adjustmentValidator{}
		return validator.ValidateContainerAdjustment(t.Context(), &api.ValidateContainerAdjustmentRequest{
			Pod:       &api.PodSandbox{Annotations: pod.Annotations},
			Container: &api.Container{Annotations: pod.Annotations},
			Adjust:    adjustment,
		})
	}
	gpuPod := podinfotest.NewGPUPod("gpu", 1).WithAnnotation(apis.AnnotationAllocation, "forged")

	t.Run("rejects a GPU pod whose adjustment has no allocation annotation", func(t *testing.T) {
		assert.ErrorContains(t, validateAdjustment(gpuPod, &api.ContainerAdjustment{}), "timed out or disconnected")
	})
	t.Run("accepts a GPU pod whose adjustment has the allocation annotation", func(t *testing.T) {
		adjustment := &api.ContainerAdjustment{Annotations: map[string]string{apis.AnnotationAllocation: "{}"}}
		assert.NoError(t, validateAdjustment(gpuPod, adjustment))
	})
	t.Run("accepts a pod without GPUs", func(t *testing.T) {
		assert.NoError(t, validateAdjustment(podinfotest.New("cpu").WithContainer("main"), nil))
	})
}
