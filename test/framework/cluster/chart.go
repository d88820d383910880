package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo"
)

// The name and namespace of the Helm release.
const (
	Release   = "gpu-affinity"
	Namespace = "kube-system"
)

const installTimeout = 2 * time.Minute

// RunHelmUpgrade installs or upgrades the current chart without waiting. Each value is an argument of --set.
func RunHelmUpgrade(values ...string) error {
	return RunHelmUpgradeFrom(GetArtifactPath("manifests", "chart"), values...)
}

// RunHelmUpgradeFrom is RunHelmUpgrade for the chart in chartDirectory.
func RunHelmUpgradeFrom(chartDirectory string, values ...string) error {
	command := []string{"helm", "upgrade", "--install", "--reset-values", "-n", Namespace, Release, chartDirectory}
	// The agent requests no CPU, so that a test pod can request every CPU of a small machine.
	for _, value := range append([]string{"resources.requests.cpu=0"}, values...) {
		command = append(command, "--set", value)
	}
	_, err := RunCommand("", command...)
	return err
}

// InstallChart calls RunHelmUpgrade and WaitForChart.
func (c *Cluster) InstallChart(values ...string) error {
	if err := RunHelmUpgrade(values...); err != nil {
		return err
	}
	return c.WaitForChart()
}

// WaitForChart waits until every agent is available and the mutating admission policy is active.
func (c *Cluster) WaitForChart() error {
	return c.WaitUntil(installTimeout*time.Duration(GetTimeoutMultiplier()), func(ctx context.Context) error {
		return errors.Join(c.CheckAgentsAvailable(ctx), c.checkAdmissionPolicyActive(ctx))
	})
}

// CheckAgentsAvailable returns an error unless the agent of every node is up to date, is ready and advertises its GPUs.
func (c *Cluster) CheckAgentsAvailable(ctx context.Context) error {
	if len(c.Nodes) == 0 {
		return nil
	}
	for _, node := range c.Nodes {
		state, err := c.GetNodeState(ctx, node)
		if err != nil {
			return err
		}
		if state.Version == 0 || state.UnavailableReason != "" {
			return fmt.Errorf("node %s advertises no GPUs: %s\n%s",
				node.Name, state.UnavailableReason, node.ReadAgentLog())
		}
	}
	daemonSet, err := c.Client.AppsV1().DaemonSets(Namespace).Get(ctx, Release, metav1.GetOptions{})
	if err != nil {
		return err
	}
	status := daemonSet.Status
	nodeCount := int32(len(c.Nodes))
	isStatusStale := status.ObservedGeneration < daemonSet.Generation
	if isStatusStale || min(status.NumberReady, status.UpdatedNumberScheduled) < nodeCount {
		return fmt.Errorf("%d agents are ready and %d are up to date, expected %d",
			status.NumberReady, status.UpdatedNumberScheduled, nodeCount)
	}
	return nil
}

// checkAdmissionPolicyActive returns an error while the API server rejects a GPU pod or does not
// mutate it. The API server loads an admission policy some time after its creation.
func (c *Cluster) checkAdmissionPolicyActive(ctx context.Context) error {
	limits := v1.ResourceList{apis.ResourceVGPUNumber: resource.MustParse("1")}
	pod, err := c.Client.CoreV1().Pods("default").Create(ctx, &v1.Pod{
		GenerateName: "dry-run-",
		Spec: v1.PodSpec{
			Containers: []v1.Container{
				{Name: "main", Image: ToolboxImage, Resources: v1.ResourceRequirements{Limits: limits}},
			},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil || podinfo.RequiresPlugin(pod.Annotations) {
		return err
	}
	// No mutation is expected if the chart values disable the policy or set a namespace selector.
	selectors, err := RunCommand("", "kubectl", "get", "mutatingadmissionpolicybindings",
		"-o", "jsonpath={.items[*].spec.matchResources.namespaceSelector}")
	if strings.HasPrefix(selectors, "{}") {
		return errors.New("the mutating admission policy is not active yet")
	}
	return err
}
