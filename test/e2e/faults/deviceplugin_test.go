package faults

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

const (
	devicePluginSocket = "nvidia-gpu.sock"
	devicePluginGPUID  = "GPU-fake-device-plugin"
)

// fakeDevicePlugin advertises one nvidia.com/gpu. Like NVIDIA's device plugin, it listens on nvidia-gpu.sock and
// allocates through NVIDIA_VISIBLE_DEVICES.
type fakeDevicePlugin struct {
	pluginapi.UnimplementedDevicePluginServer
}

func (fakeDevicePlugin) GetDevicePluginOptions(
	context.Context, *pluginapi.Empty,
) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (fakeDevicePlugin) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	devices := []*pluginapi.Device{{ID: devicePluginGPUID, Health: pluginapi.Healthy}}
	err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: devices})
	<-stream.Context().Done()
	return err
}

func (fakeDevicePlugin) Allocate(context.Context, *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	env := map[string]string{"NVIDIA_VISIBLE_DEVICES": devicePluginGPUID}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{Envs: env}}}, nil
}

// startDevicePlugin starts a fakeDevicePlugin and registers it with the kubelet of node.
func startDevicePlugin(t *testing.T, node *cluster.Node) *grpc.Server {
	listener, err := net.Listen("unix", node.ResolvePath(pluginapi.DevicePluginPath+devicePluginSocket))
	require.NoError(t, err)
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, fakeDevicePlugin{})
	go server.Serve(listener) //nolint:errcheck // Serve returns when Stop is called
	t.Cleanup(server.Stop)

	kubeletAddress := "unix://" + node.ResolvePath(pluginapi.KubeletSocket)
	connection, err := grpc.NewClient(kubeletAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer connection.Close()
	_, err = pluginapi.NewRegistrationClient(connection).Register(t.Context(), &pluginapi.RegisterRequest{
		Version:      pluginapi.Version,
		Endpoint:     devicePluginSocket,
		ResourceName: string(apis.ResourceGPU),
	})
	require.NoError(t, err)
	return server
}
