// Package upgrade tests an upgrade from the first release to the current build, and the rollback, on two real nodes.
package upgrade

import (
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
	"github.com/gpu-affinity/gpu-affinity/test/framework/image"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
	. "github.com/gpu-affinity/gpu-affinity/test/framework/workload"
)

const (
	// resourcesNode advertises extended resources and shares GPUs. draNode publishes DRA devices.
	resourcesNode = "resources"
	draNode       = "dra"

	firstReleaseTag   = "first-release"
	firstReleaseImage = "localhost/gpu-affinity:" + firstReleaseTag
)

var (
	suite        framework.Suite
	firstRelease programs.Release
)

func TestMain(m *testing.M) {
	if os.Geteuid() == 0 {
		if err := startClusterWithFirstRelease(); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func listChartValues() []string { return []string{"machine=" + cluster.MachineFile, "sharing=trusted"} }

func startClusterWithFirstRelease() error {
	root, err := repo.FindRoot()
	if err != nil {
		return err
	}
	// The build downloads modules, so it must precede the sandbox, which has no network.
	firstRelease, err = programs.BuildFirstRelease(root)
	if err != nil {
		return err
	}
	cluster.EnterSandbox()
	suite.Cluster, err = cluster.Start(cluster.Options{Nodes: []cluster.NodeOptions{
		{Name: resourcesNode, Machine: "dgx1-v100"},
		{Name: draNode, Machine: "dgx1-v100", Labels: []string{apis.LabelAPI + "=dra"}},
	}})
	if err != nil {
		return err
	}
	if err := importFirstReleaseImage(); err != nil {
		return err
	}
	return installFirstRelease()
}

func importFirstReleaseImage() error {
	releaseImage, err := image.NewProductImage(firstReleaseImage, firstRelease.BinaryPath)
	if err != nil {
		return err
	}
	archivePath := filepath.Join(sandbox.GetDirectory(), "first-release.tar")
	if err := releaseImage.WriteArchive(archivePath); err != nil {
		return err
	}
	for _, node := range suite.Nodes {
		if err := node.ImportImage(archivePath); err != nil {
			return err
		}
	}
	return nil
}

func installFirstRelease() error {
	values := append(listChartValues(), "image.tag="+firstReleaseTag)
	if err := cluster.RunHelmUpgradeFrom(firstRelease.ChartDirectory, values...); err != nil {
		return err
	}
	return suite.WaitForChart()
}

func assertAgentImage(f *framework.Fixture, expected string) {
	f.Helper()
	for _, node := range f.Nodes {
		require.Equal(f, expected, f.WaitForAgentPod(node).Spec.Containers[0].Image)
	}
}

// startClaimPod starts a pod with a ResourceClaim for gpuCount GPUs.
func startClaimPod(f *framework.Fixture, name string, gpuCount int64, options ...Option) {
	f.Helper()
	request := resourceapi.DeviceRequest{
		Name:    "gpus",
		Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "gpu." + apis.DriverName, Count: gpuCount},
	}
	claim := &resourceapi.ResourceClaim{Name: name}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{request}
	_, err := f.Client.ResourceV1().ResourceClaims(f.Namespace).Create(f.Context(), claim, metav1.CreateOptions{})
	require.NoError(f, err)
	withClaim := WithPodMutation(func(pod *v1.Pod) {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: name, ResourceClaimName: &name}}
		pod.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: name}}
	})
	f.StartPod(name, append(options, withClaim)...)
}

// restartKubelets returns after each kubelet has admitted its pods again, which it does before it starts a new pod.
func restartKubelets(f *framework.Fixture) {
	f.Helper()
	for _, node := range f.Nodes {
		require.NoError(f, node.Kubelet.Restart())
		f.DeletePod(f.StartPod("after-kubelet-restart", WithHostnameSelector(node.Name)).Name)
	}
}

// assertAllGPUsUsedOnce asserts that the GPUs of the pods are a partition of a node's eight GPUs.
func assertAllGPUsUsedOnce(f *framework.Fixture, podNames ...string) {
	f.Helper()
	var actual []int
	for _, podName := range podNames {
		actual = slices.Concat(actual, f.ProbeContainer(podName).GPUs)
	}
	assert.ElementsMatch(f, []int{0, 1, 2, 3, 4, 5, 6, 7}, actual)
}

func TestUpgradeFromFirstRelease(t *testing.T) {
	f := suite.NewFixture(t)
	assertAgentImage(f, firstReleaseImage)
	f.StartPod("strict", WithTopologyMode("numa-strict"), WithGPUs(2), WithGuaranteedQoS("1", "64Mi"))
	f.StartPod("whole", WithGPUs(2))
	f.StartPod("share", WithGPUs(1), WithLimit(apis.ResourceVGPUMemory, "20000"))
	startClaimPod(f, "claim", 3, WithTopologyMode("numa"))
	assertResourcePodsUnchanged := f.SnapshotPods(f.GetNode(resourcesNode), "strict", "whole", "share")
	assertClaimPodUnchanged := f.SnapshotPods(f.GetNode(draNode), "claim")

	t.Log("Upgrading to the current build")
	require.NoError(t, f.InstallChart(listChartValues()...))
	currentImage, err := cluster.GetProductImage()
	require.NoError(t, err)
	assertAgentImage(f, currentImage)
	restartKubelets(f)
	assertResourcePodsUnchanged()
	assertClaimPodUnchanged()

	t.Log("Allocating the remaining GPUs")
	f.StartPod("new-whole", WithTopologyMode("link"), WithGPUs(2))
	// The GPU of "share" has too little memory left for a second share of this size.
	f.StartPod("new-share", WithGPUs(1), WithLimit(apis.ResourceVGPUMemory, "20000"))
	startClaimPod(f, "new-claim", 5, WithTopologyMode("numa"))
	assertAllGPUsUsedOnce(f, "strict", "whole", "share", "new-whole", "new-share")
	assertAllGPUsUsedOnce(f, "claim", "new-claim")
	assertResourcePodsUnchanged()
	assertClaimPodUnchanged()

	t.Log("Rolling back to the first release")
	// The current build writes the allocation annotation of this container with exclusive CPUs.
	f.DeletePod("strict")
	f.StartPod("new-strict", WithTopologyMode("numa-strict"), WithGPUs(2), WithGuaranteedQoS("1", "64Mi"))
	assertResourcePodsUnchanged = f.SnapshotPods(
		f.GetNode(resourcesNode), "new-strict", "whole", "share", "new-whole", "new-share")
	assertClaimPodUnchanged = f.SnapshotPods(f.GetNode(draNode), "claim", "new-claim")
	require.NoError(t, installFirstRelease())
	assertAgentImage(f, firstReleaseImage)
	restartKubelets(f)
	assertResourcePodsUnchanged()
	assertClaimPodUnchanged()
}
