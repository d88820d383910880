package attest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// gpuDevice is a device of a ResourceSlice.
type gpuDevice struct {
	nodeName  string
	name      string
	uuid      string
	hasNVLink bool
	// nvlinkGroup is negative if the GPU is in no NVLink group.
	nvlinkGroup int64
	nvlinkWidth int64
	hasRDMA     bool
	nearestNIC  string
}

func newGPUDevice(nodeName string, device resourceapi.Device) gpuDevice {
	attributes := device.Attributes
	return gpuDevice{
		nodeName:    nodeName,
		name:        device.Name,
		uuid:        ptr.Deref(attributes["uuid"].StringValue, ""),
		hasNVLink:   ptr.Deref(attributes["nvlink"].BoolValue, false),
		nvlinkGroup: ptr.Deref(attributes["nvlinkGroup"].IntValue, -1),
		nvlinkWidth: ptr.Deref(attributes["nvlinkWidth"].IntValue, 0),
		hasRDMA:     ptr.Deref(attributes["rdma"].BoolValue, false),
		nearestNIC:  ptr.Deref(attributes["nearestNIC"].StringValue, ""),
	}
}

func hasRequiredAttributes(device resourceapi.Device) bool {
	attributes := device.Attributes
	return ptr.Deref(attributes["uuid"].StringValue, "") != "" &&
		attributes["nvlink"].BoolValue != nil &&
		attributes["rdma"].BoolValue != nil
}

// clusterInfo is the state of the cluster before the run creates any object.
type clusterInfo struct {
	kubernetesVersion string
	// agentImage is empty if the cluster has no agent DaemonSet.
	agentImage string
	// isNICInjectionDisabled is true if the agent's --nics flag is empty.
	isNICInjectionDisabled bool
	gpus                   []gpuDevice
	// incompleteDevices lists, as NODE/DEVICE, the devices that lack the uuid, nvlink or rdma attribute.
	incompleteDevices []string
	gpuNodes          []string
	simulatedNodes    []string
	// tolerations match the custom taints of the GPU nodes.
	tolerations []v1.Toleration
}

func readClusterInfo(ctx context.Context, client kubernetes.Interface) (clusterInfo, error) {
	version, err := client.Discovery().ServerVersionWithContext(ctx)
	if err != nil {
		return clusterInfo{}, fmt.Errorf("connecting to the API server: %w", err)
	}
	cluster := clusterInfo{kubernetesVersion: version.GitVersion}
	if err := cluster.readResourceSlices(ctx, client); err != nil {
		return clusterInfo{}, err
	}
	if err := cluster.readNodes(ctx, client); err != nil {
		return clusterInfo{}, err
	}
	if err := cluster.readAgentDaemonSet(ctx, client); err != nil {
		return clusterInfo{}, err
	}
	return cluster, nil
}

func (c *clusterInfo) readResourceSlices(ctx context.Context, client kubernetes.Interface) error {
	resourceSlices, err := client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{
		FieldSelector: resourceapi.ResourceSliceSelectorDriver + "=" + apis.DriverName,
	})
	if err != nil {
		return fmt.Errorf("listing ResourceSlices, which needs Kubernetes 1.34 or later: %w", err)
	}
	for _, resourceSlice := range resourceSlices.Items {
		nodeName := ptr.Deref(resourceSlice.Spec.NodeName, "")
		for _, device := range resourceSlice.Spec.Devices {
			c.gpus = append(c.gpus, newGPUDevice(nodeName, device))
			if !hasRequiredAttributes(device) {
				c.incompleteDevices = append(c.incompleteDevices, nodeName+"/"+device.Name)
			}
		}
	}
	return nil
}

// readNodes must run after readResourceSlices, because it ignores the nodes that have no device in c.gpus.
func (c *clusterInfo) readNodes(ctx context.Context, client kubernetes.Interface) error {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	for _, node := range nodes.Items {
		if !c.hasGPU(func(gpu gpuDevice) bool { return gpu.nodeName == node.Name }) {
			continue
		}
		c.gpuNodes = append(c.gpuNodes, node.Name)
		if node.Labels[apis.Prefix+"simulated"] == "true" {
			c.simulatedNodes = append(c.simulatedNodes, node.Name)
		}
		c.addTolerations(node.Spec.Taints)
	}
	return nil
}

// addTolerations tolerates taints, except the built-in ones, which mark a cordoned or unhealthy node.
func (c *clusterInfo) addTolerations(taints []v1.Taint) {
	for _, taint := range taints {
		toleration := v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpExists}
		if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !slices.Contains(c.tolerations, toleration) {
			c.tolerations = append(c.tolerations, toleration)
		}
	}
}

func (c *clusterInfo) readAgentDaemonSet(ctx context.Context, client kubernetes.Interface) error {
	daemonSets, err := client.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=" + apis.PluginName,
	})
	if err != nil {
		return fmt.Errorf("listing DaemonSets: %w", err)
	}
	if len(daemonSets.Items) > 0 {
		agent := daemonSets.Items[0].Spec.Template.Spec.Containers[0]
		c.agentImage = agent.Image
		c.isNICInjectionDisabled = slices.Contains(agent.Args, "--nics=")
	}
	return nil
}

func (c *clusterInfo) hasGPU(matches func(gpuDevice) bool) bool {
	return slices.ContainsFunc(c.gpus, matches)
}

// listNodesWithoutNVLink returns the GPU nodes on which no GPU has NVLink.
func (c *clusterInfo) listNodesWithoutNVLink() []string {
	return slices.DeleteFunc(slices.Clone(c.gpuNodes), func(nodeName string) bool {
		return c.hasGPU(func(gpu gpuDevice) bool { return gpu.nodeName == nodeName && gpu.hasNVLink })
	})
}
