package podinfo_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
)

func TestFromPodWithInvalidFilter(t *testing.T) {
	for _, key := range []string{
		apis.AnnotationIncludeTypes, apis.AnnotationExcludeTypes,
		apis.AnnotationIncludeUUIDs, apis.AnnotationExcludeUUIDs,
	} {
		t.Run(key, func(t *testing.T) {
			pod := podinfotest.NewGPUPod("a", 1).WithAnnotation(key, "T4 or L40S").ToPodInfo()
			assert.ErrorContains(t, pod.ValidationError, "annotation "+key+`: "t4`)
		})
	}
}
