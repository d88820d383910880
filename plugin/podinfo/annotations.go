package podinfo

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// RequiresPlugin reports whether a pod's annotations require the adjustment validator,
// which shows that the admission policy mutated the pod as a GPU pod.
func RequiresPlugin(annotations map[string]string) bool {
	return strings.Contains(annotations[apis.AnnotationRequiredPlugins], apis.ValidatorPluginName)
}

// parseAnnotations sets GPURequest, Isolation and Filter, and returns the joined errors of all invalid annotations.
func (p *Pod) parseAnnotations(annotations map[string]string) error {
	var errs []error
	recordError := func(key string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("annotation %s: %w", key, err))
		}
	}
	var err error
	p.GPURequest.Mode, err = gpualloc.ParseMode(annotations[apis.AnnotationTopologyMode])
	recordError(apis.AnnotationTopologyMode, err)
	p.GPURequest.NIC, err = gpualloc.ParseNICMode(annotations[apis.AnnotationNIC])
	recordError(apis.AnnotationNIC, err)
	p.GPURequest.Spread, err = gpualloc.ParseSpread(annotations[apis.AnnotationDevicePolicy])
	recordError(apis.AnnotationDevicePolicy, err)
	// The admission policy implements the node policy, so the agent only validates it.
	_, err = gpualloc.ParseSpread(annotations[apis.AnnotationNodePolicy])
	recordError(apis.AnnotationNodePolicy, err)
	p.Isolation, err = apis.ParseIsolation(annotations[apis.AnnotationIsolation])
	recordError(apis.AnnotationIsolation, err)
	p.Filter = gpualloc.Filter{
		IncludeTypes: gpualloc.ParseTypes(annotations[apis.AnnotationIncludeTypes]),
		ExcludeTypes: gpualloc.ParseTypes(annotations[apis.AnnotationExcludeTypes]),
		IncludeUUIDs: gpualloc.ParseUUIDs(annotations[apis.AnnotationIncludeUUIDs]),
		ExcludeUUIDs: gpualloc.ParseUUIDs(annotations[apis.AnnotationExcludeUUIDs]),
	}
	// Filters do not apply to the GPUs of ResourceClaims.
	if p.GetPeakGPUCount() > 0 {
		recordError(apis.AnnotationIncludeTypes, gpualloc.ValidateTypes(p.Filter.IncludeTypes))
		recordError(apis.AnnotationExcludeTypes, gpualloc.ValidateTypes(p.Filter.ExcludeTypes))
		recordError(apis.AnnotationIncludeUUIDs, gpualloc.ValidateUUIDs(p.Filter.IncludeUUIDs))
		recordError(apis.AnnotationExcludeUUIDs, gpualloc.ValidateUUIDs(p.Filter.ExcludeUUIDs))
	}
	return errors.Join(errs...)
}
