package cri

import (
	"context"
	"strconv"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const createdContainerID = "created"

// fakeRuntimeService lists one sandbox without checkAnnotationKey, and one with it for each entry of createErrors.
type fakeRuntimeService struct {
	runtimeapi.RuntimeServiceClient
	// createErrors[i] is the error that CreateContainer returns in the sandbox whose ID is i.
	createErrors   []error
	containerState runtimeapi.ContainerState
	removedIDs     []string
}

func (*fakeRuntimeService) Version(
	context.Context, *runtimeapi.VersionRequest, ...grpc.CallOption,
) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "v2.2.0"}, nil
}

func (*fakeRuntimeService) Status(
	context.Context, *runtimeapi.StatusRequest, ...grpc.CallOption,
) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{Info: map[string]string{
		"config": `{"containerd":{"defaultRuntimeName":"runc"},"enableCDI":false,"cdiSpecDirs":["/etc/cdi"]}`,
	}}, nil
}

func (f *fakeRuntimeService) ListPodSandbox(
	context.Context, *runtimeapi.ListPodSandboxRequest, ...grpc.CallOption,
) (*runtimeapi.ListPodSandboxResponse, error) {
	sandboxes := []*runtimeapi.PodSandbox{{Id: "unrelated"}}
	for i := range f.createErrors {
		sandboxes = append(sandboxes, &runtimeapi.PodSandbox{
			Id:          strconv.Itoa(i),
			Annotations: map[string]string{checkAnnotationKey: `["validator-check-absent"]`},
		})
	}
	return &runtimeapi.ListPodSandboxResponse{Items: sandboxes}, nil
}

func (*fakeRuntimeService) ListContainers(
	context.Context, *runtimeapi.ListContainersRequest, ...grpc.CallOption,
) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{{ImageRef: "image"}}}, nil
}

func (f *fakeRuntimeService) CreateContainer(
	_ context.Context, request *runtimeapi.CreateContainerRequest, _ ...grpc.CallOption,
) (*runtimeapi.CreateContainerResponse, error) {
	sandboxIndex, err := strconv.Atoi(request.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.CreateContainerResponse{ContainerId: createdContainerID}, f.createErrors[sandboxIndex]
}

func (*fakeRuntimeService) StopContainer(
	context.Context, *runtimeapi.StopContainerRequest, ...grpc.CallOption,
) (*runtimeapi.StopContainerResponse, error) {
	return nil, nil
}

func (f *fakeRuntimeService) ContainerStatus(
	context.Context, *runtimeapi.ContainerStatusRequest, ...grpc.CallOption,
) (*runtimeapi.ContainerStatusResponse, error) {
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{State: f.containerState}}, nil
}

func (f *fakeRuntimeService) RemoveContainer(
	_ context.Context, request *runtimeapi.RemoveContainerRequest, _ ...grpc.CallOption,
) (*runtimeapi.RemoveContainerResponse, error) {
	f.removedIDs = append(f.removedIDs, request.GetContainerId())
	return nil, nil
}
