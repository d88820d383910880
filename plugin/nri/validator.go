package nri

import (
	"context"
	"errors"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// minFailurePolicyVersion is the first NRI version in which the runtime applies a plugin's failure policy.
const minFailurePolicyVersion = "v0.12.5"

// adjustmentValidator is the NRI plugin apis.ValidatorPluginName. It rejects a GPU pod's container if Plugin
// did not adjust it. containerd's default validator counts a required plugin as present before the plugin
// is called, so it accepts the request during which that plugin times out or exits.
type adjustmentValidator struct {
	// getRuntimeNRIVersion returns the runtime's NRI version, which is known once Configure is called.
	getRuntimeNRIVersion func() string
}

// Configure subscribes to ValidateContainerAdjustment only if the runtime may ignore the failure policy of Plugin.
// Other runtimes reject the container themselves, so validation would only add a round trip to every container
// creation. The validator connects to every runtime, because GPU pods list it in apis.AnnotationRequiredPlugins.
func (v *adjustmentValidator) Configure(context.Context, string, string, string) (api.EventMask, error) {
	nriVersion, err := version.ParseSemantic(v.getRuntimeNRIVersion())
	if err == nil && nriVersion.AtLeast(version.MustParseSemantic(minFailurePolicyVersion)) {
		return api.ParseEventMask("PostUpdatePodSandbox")
	}
	return api.ParseEventMask("ValidateContainerAdjustment")
}

// PostUpdatePodSandbox does nothing. A plugin must subscribe to at least one event, and this event is infrequent.
func (*adjustmentValidator) PostUpdatePodSandbox(context.Context, *api.PodSandbox) error { return nil }

// ValidateContainerAdjustment rejects a GPU pod's container whose adjustment does not set
// apis.AnnotationAllocation. It reads only the request, so it cannot block on the agent's locks.
func (*adjustmentValidator) ValidateContainerAdjustment(
	_ context.Context, request *api.ValidateContainerAdjustmentRequest,
) error {
	_, hasAllocation := request.GetAdjust().GetAnnotations()[apis.AnnotationAllocation]
	if !hasAllocation && podinfo.RequiresPlugin(request.GetPod().GetAnnotations()) {
		return errors.New("gpu-affinity timed out or disconnected during CreateContainer, " +
			"so the container would start without its GPUs; kubelet will retry")
	}
	return nil
}
