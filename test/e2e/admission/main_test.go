// Package admission tests the chart's admission policies on a real API server.
package admission

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

var suite framework.Suite

func TestMain(m *testing.M) {
	suite.Run(m, cluster.Options{}, "serveNvidiaGPU=true", "sharing=trusted")
}

// encodePodManifest sets the TypeMeta of pod and returns it as JSON for kubectl.
func encodePodManifest(t *testing.T, pod *v1.Pod) string {
	pod.APIVersion = "v1"
	pod.Kind = "Pod"
	manifest, err := json.Marshal(pod)
	require.NoError(t, err)
	return string(manifest)
}
