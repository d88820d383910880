package cluster

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
)

// Paths on a node.
const (
	// MachineFile is a value for the chart's "machine" that gives each node its own simulated hardware.
	MachineFile = "/var/lib/machine.json"
	// KubeletConfig is kubelet's configuration file.
	KubeletConfig = "/var/lib/config/kubelet.yaml"
	// DropIn is the product's containerd configuration.
	DropIn = "/var/lib/config/conf.d/gpu-affinity.toml"
)

// NodeOptions configure a node.
type NodeOptions struct {
	Name   string
	Labels []string
	// Machine, if set, is a value of --machine. Its JSON is written to MachineFile.
	Machine string
	// OnDisk stores containerd's data in the temporary directory instead of a tmpfs, for realistic timings.
	OnDisk bool
	// SmokeTest runs one container before kubelet starts.
	SmokeTest bool
}

// Node is a kubelet and a containerd in a mount namespace with private /run, /var/lib and /var/log.
type Node struct {
	Name                string
	Containerd, Kubelet *Daemon

	// directory contains the node's private directories.
	directory string
	// number starts at 1, and selects the node's address and pod subnet.
	number int
	// startCommand starts a process in the node's mount namespace.
	startCommand func(*exec.Cmd) error
}

// ResolvePath converts a path in one of the node's private directories to the path that this process sees.
func (n *Node) ResolvePath(path string) string { return filepath.Join(n.directory, path) }

// NewDaemon returns a daemon that runs in the node's mount namespace, without starting it. checkReady may be nil.
func (n *Node) NewDaemon(checkReady func(context.Context) error, args ...string) *Daemon {
	return &Daemon{
		Args:         args,
		LogPath:      n.ResolvePath(args[0] + ".log"),
		startCommand: n.startCommand,
		checkReady:   checkReady,
	}
}

func (c *Cluster) startNode(number int, options NodeOptions, controlPlaneStarted <-chan struct{}) (*Node, error) {
	node := &Node{Name: options.Name, number: number, directory: getTmpfsPath(options.Name)}
	address := fmt.Sprintf("10.0.0.%d", number)
	if err := node.writeFiles(options.Machine); err != nil {
		return nil, err
	}
	if err := sandbox.AddAddress(address); err != nil {
		return nil, err
	}
	if err := sandbox.CreateCgroup(node.Name); err != nil {
		return nil, err
	}
	if err := node.createMountNamespace(options.OnDisk); err != nil {
		return nil, err
	}
	if err := node.startContainerd(); err != nil {
		return nil, err
	}
	if options.SmokeTest {
		if err := node.runSmokeContainer(); err != nil {
			return nil, err
		}
	}
	checkKubeletReady := func(ctx context.Context) error {
		if _, err := c.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		request := c.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(node.Name)
		return request.SubResource("proxy", "healthz").Do(ctx).Error()
	}
	node.Kubelet = node.NewDaemon(checkKubeletReady, "kubelet",
		"--config="+KubeletConfig,
		"--kubeconfig="+os.Getenv("KUBECONFIG"),
		"--hostname-override="+node.Name,
		"--node-ip="+address,
		"--node-labels="+strings.Join(options.Labels, ","),
	)
	<-controlPlaneStarted
	return node, node.Kubelet.Start()
}

func (n *Node) startContainerd() error {
	checkReady := func(context.Context) error {
		connection, err := net.Dial("unix", n.Socket())
		if err != nil {
			return err
		}
		return connection.Close()
	}
	n.Containerd = n.NewDaemon(checkReady, "containerd", "--config=/var/lib/config/containerd.toml")
	if err := n.Containerd.Start(); err != nil {
		return err
	}
	for _, name := range []string{"pause", "product", "toolbox"} {
		if err := n.ImportImage(GetArtifactPath("images", name+".tar")); err != nil {
			return err
		}
	}
	return nil
}

// createMountNamespace moves a dedicated thread into a new mount namespace, and sets
// n.startCommand to start processes from that thread.
func (n *Node) createMountNamespace(isOnDisk bool) error {
	commands := make(chan *exec.Cmd)
	results := make(chan error)
	go func() {
		runtime.LockOSThread()
		results <- n.setUpMounts(isOnDisk)
		for cmd := range commands {
			results <- cmd.Start()
		}
	}()
	n.startCommand = func(cmd *exec.Cmd) error {
		commands <- cmd
		return <-results
	}
	return <-results
}

// setUpMounts unshares the mount namespace of the calling thread and mounts the node's private directories.
func (n *Node) setUpMounts(isOnDisk bool) error {
	if err := syscall.Unshare(syscall.CLONE_NEWNS | syscall.CLONE_FS); err != nil {
		return fmt.Errorf("creating the mount namespace of node %s: %w", n.Name, err)
	}
	for _, directory := range []string{"/run", "/var/lib", "/var/log"} {
		if strings.HasPrefix(GetArtifactPath()+"/", directory+"/") {
			return fmt.Errorf("the node's private %s hides %s: move that directory", directory, GetArtifactPath())
		}
		if err := sandbox.Mount(n.ResolvePath(directory), directory, "", syscall.MS_BIND, ""); err != nil {
			return err
		}
	}
	if isOnDisk {
		const dataDirectory = "/var/lib/containerd"
		diskDirectory := filepath.Join(sandbox.GetDirectory(), n.Name)
		for _, directory := range []string{diskDirectory, dataDirectory} {
			if err := os.Mkdir(directory, 0o755); err != nil {
				return err
			}
		}
		if err := sandbox.Mount(diskDirectory, dataDirectory, "", syscall.MS_BIND, ""); err != nil {
			return err
		}
	}
	return sandbox.Mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, "")
}

func (n *Node) writeFiles(machine string) error {
	dropIn, err := os.ReadFile(GetArtifactPath("manifests", "gpu-affinity.toml"))
	if err != nil {
		return err
	}
	containerdConfig := fmt.Sprintf(containerdConfigFormat, pauseImage, GetArtifactPath("bin"))
	contents := map[string]string{
		"/run/.keep":                             "",
		"/var/log/.keep":                         "",
		"/var/lib/config/static/.keep":           "",
		"/var/lib/config/containerd.toml":        containerdConfig,
		"/var/lib/config/cni/10-bridge.conflist": fmt.Sprintf(cniConfigFormat, n.number),
		DropIn:                                   string(dropIn),
		KubeletConfig:                            fmt.Sprintf(kubeletConfigFormat, n.Name, n.number),
	}
	if machine != "" {
		contents[MachineFile], err = RunCommand("", "gpu-affinity", "show", "--machine", machine, "-o", "json")
		if err != nil {
			return err
		}
	}
	for path, content := range contents {
		path = n.ResolvePath(path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
