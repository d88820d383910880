package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	defaultvalidator "github.com/containerd/nri/plugins/default-validator"
	"github.com/containerd/ttrpc"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/podinfo/podinfotest"
	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
)

// nriRuntime runs the runtime side of NRI, which is the library that containerd links, on its own socket.
type nriRuntime struct {
	*adaptation.Adaptation
	directory string
	// sandboxes and containers are sent in each Synchronize request.
	sandboxes  []*api.PodSandbox
	containers []*api.Container
	// synchronizeLatencies receives the latency of each plugin's synchronization, including request encoding.
	synchronizeLatencies chan time.Duration
	// synchronizeRPCTime is the total time spent in Synchronize RPCs, excluding request encoding.
	synchronizeRPCTime time.Duration
}

// startNRIRuntime starts a runtime. validatorConfig configures its default validator.
func startNRIRuntime(validatorConfig defaultvalidator.DefaultValidatorConfig) *nriRuntime {
	runtime := &nriRuntime{
		directory:            must(os.MkdirTemp(sandbox.GetTmpfsDirectory(), "nri")),
		synchronizeLatencies: make(chan time.Duration, 1),
	}
	ignoreUpdates := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	runtime.Adaptation = must(adaptation.New("containerd", "2.4.3", runtime.synchronizePlugin, ignoreUpdates,
		adaptation.WithSocketPath(runtime.getSocketPath()),
		adaptation.WithPluginPath(runtime.directory),
		adaptation.WithPluginConfigPath(runtime.directory),
		adaptation.WithTTRPCOptions([]ttrpc.ClientOpts{ttrpc.WithUnaryClientInterceptor(runtime.interceptRPC)}, nil),
		adaptation.WithDefaultValidator(&validatorConfig),
	))
	panicOnError(runtime.Start())
	<-runtime.synchronizeLatencies
	return runtime
}

func (r *nriRuntime) getSocketPath() string { return filepath.Join(r.directory, "nri.sock") }

func (r *nriRuntime) synchronizePlugin(ctx context.Context, sendRequest adaptation.SyncCB) error {
	startTime := time.Now()
	_, err := sendRequest(ctx, r.sandboxes, r.containers)
	r.synchronizeLatencies <- time.Since(startTime)
	return err
}

// interceptRPC is a ttrpc client interceptor that accumulates synchronizeRPCTime.
func (r *nriRuntime) interceptRPC(
	ctx context.Context, request *ttrpc.Request, response *ttrpc.Response,
	_ *ttrpc.UnaryClientInfo, invoke ttrpc.Invoker,
) error {
	startTime := time.Now()
	err := invoke(ctx, request, response)
	if request.GetMethod() == "Synchronize" {
		r.synchronizeRPCTime += time.Since(startTime)
	}
	return err
}

// connectPlugin waits until the runtime has registered the plugin, and returns the latency of its synchronization.
func (r *nriRuntime) connectPlugin(
	ctx context.Context, connect func(ctx context.Context, socketPath string) (<-chan struct{}, error),
) time.Duration {
	must(connect(ctx, r.getSocketPath()))
	latency := <-r.synchronizeLatencies
	r.BlockPluginSync().Unblock()
	return latency
}

// copyContainersFrom makes r list the sandboxes and containers of source in Synchronize requests.
func (r *nriRuntime) copyContainersFrom(source *nriRuntime) {
	r.sandboxes = source.sandboxes
	r.containers = source.containers
}

// runBackgroundPods creates podCount single-container pods through the
// connected plugin, and returns them. The first four request one GPU each.
func (r *nriRuntime) runBackgroundPods(
	ctx context.Context, manager *allocation.Manager, podCount int,
) []podinfotest.Pod {
	var pods []podinfotest.Pod
	for i := range podCount {
		pod := podinfotest.New(fmt.Sprint("existing-", i)).WithContainer("main")
		if i < 4 {
			pod = podinfotest.NewGPUPod(pod.Name, 1).WithTopologyMode("link")
		}
		manager.SetPod(pod.ToPodInfo())
		podSandbox, container := newSandboxAndContainer(pod)
		response := must(r.CreateContainer(ctx, &api.CreateContainerRequest{Pod: podSandbox, Container: container}))
		maps.Copy(container.Annotations, response.GetAdjust().GetAnnotations())
		manager.MarkContainerStarted(container.GetId())
		pods = append(pods, pod)
		r.sandboxes = append(r.sandboxes, podSandbox)
		r.containers = append(r.containers, container)
	}
	return pods
}

// newSandboxAndContainer returns the NRI objects of pod, with as many labels,
// environment variables and mounts as kubelet sets for a small pod.
func newSandboxAndContainer(pod podinfotest.Pod) (*api.PodSandbox, *api.Container) {
	labels := map[string]string{
		"io.kubernetes.pod.name":      pod.Name,
		"io.kubernetes.pod.namespace": pod.Namespace,
		"io.kubernetes.pod.uid":       string(pod.UID),
	}
	podSandbox := &api.PodSandbox{
		Id:          fmt.Sprintf("%064s", "s"+pod.Name),
		Uid:         string(pod.UID),
		Namespace:   pod.Namespace,
		Name:        pod.Name,
		Labels:      labels,
		Annotations: map[string]string{"kubernetes.io/config.source": "api"},
	}
	maps.Copy(podSandbox.Annotations, pod.Annotations)
	container := &api.Container{
		Id:           fmt.Sprintf("%064s", pod.Name),
		PodSandboxId: podSandbox.GetId(),
		Name:         "main",
		State:        api.ContainerState_CONTAINER_RUNNING,
		Labels:       labels,
		Annotations:  map[string]string{"io.kubernetes.cri.sandbox-id": podSandbox.GetId()},
		Linux:        &api.LinuxContainer{Resources: newCPUResources(4)},
	}
	for i := range 12 {
		container.Env = append(container.Env, fmt.Sprintf("KUBERNETES_VARIABLE_%d=tcp://10.96.0.1:443", i))
		container.Mounts = append(container.Mounts, &api.Mount{
			Destination: fmt.Sprint("/mount/", i),
			Source:      "/var/lib/kubelet/pods/" + podSandbox.GetUid(),
			Type:        "bind",
			Options:     []string{"rbind", "rprivate", "rw"},
		})
	}
	return podSandbox, container
}

// newCPUResources returns the cgroup settings that kubelet computes for a CPU request and limit of cpuCount.
func newCPUResources(cpuCount int64) *api.LinuxResources {
	return &api.LinuxResources{Cpu: &api.LinuxCPU{
		Shares: api.UInt64(1024 * cpuCount),
		Quota:  api.Int64(100000 * cpuCount),
		Period: api.UInt64(100000),
	}}
}
