// Package cluster runs a real Kubernetes cluster on this machine: etcd, the API
// server, the scheduler, the controller manager, and kubelet with containerd.
package cluster

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
)

// apiAddress is the address of the API server. It is also the cluster IP of
// the "kubernetes" Service, so that pods reach it without kube-proxy.
const apiAddress = "10.96.0.1"

// Options configure a cluster.
type Options struct {
	// Nodes are the nodes that run kubelet. Without any, the controller manager does not run either.
	Nodes []NodeOptions
	// SchedulerFlags are appended to the command line of kube-scheduler.
	SchedulerFlags []string
}

// Cluster runs until the program exits.
type Cluster struct {
	Config               *rest.Config
	Client               *kubernetes.Clientset
	APIServer, Scheduler *Daemon
	Nodes                []*Node
}

// Start starts a cluster and sets $KUBECONFIG and $PATH for it. It can be called once, after EnterSandbox.
func Start(options Options) (*Cluster, error) {
	if err := sandbox.AddAddress(apiAddress); err != nil {
		return nil, err
	}
	if err := writeCredentials(); err != nil {
		return nil, err
	}
	if err := setEnvironment(); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", getTmpfsPath("kubeconfig"))
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Config: config, Client: client, Nodes: make([]*Node, len(options.Nodes))}
	var group errgroup.Group
	controlPlaneStarted := make(chan struct{})
	group.Go(func() error {
		defer close(controlPlaneStarted)
		return c.startControlPlane(options)
	})
	for i, nodeOptions := range options.Nodes {
		group.Go(func() (err error) {
			c.Nodes[i], err = c.startNode(i+1, nodeOptions, controlPlaneStarted)
			return err
		})
	}
	return c, group.Wait()
}

func getTmpfsPath(name string) string { return filepath.Join(sandbox.GetTmpfsDirectory(), name) }

func writeCredentials() error {
	serviceAccountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	for name, content := range map[string]string{
		"accounts.key": string(serviceAccountKey),
		"tokens":       "admin,admin,admin,system:masters\n",
		"kubeconfig":   kubeconfigContent,
	} {
		if err := os.WriteFile(getTmpfsPath(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func setEnvironment() error {
	for name, value := range map[string]string{
		"KUBECONFIG":   getTmpfsPath("kubeconfig"),
		"KUBECACHEDIR": getTmpfsPath("cache"),
		"PATH":         GetArtifactPath("bin") + ":" + os.Getenv("PATH"),
		"NO_PROXY":     "*",
		"no_proxy":     "*",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

func newControlPlaneDaemon(name string, flags ...string) *Daemon {
	return &Daemon{Args: append([]string{name}, flags...), LogPath: getTmpfsPath(name + ".log")}
}

func (c *Cluster) startControlPlane(options Options) error {
	hasControllers := len(options.Nodes) > 0
	commonFlags := []string{"--kubeconfig=" + getTmpfsPath("kubeconfig"), "--leader-elect=false", "--secure-port=0"}
	c.APIServer = c.newAPIServer(hasControllers)
	c.Scheduler = newControlPlaneDaemon("kube-scheduler", slices.Concat(commonFlags, options.SchedulerFlags)...)
	daemons := []*Daemon{newControlPlaneDaemon("etcd", "--data-dir="+getTmpfsPath("etcd")), c.APIServer, c.Scheduler}
	if hasControllers {
		daemons = append(daemons, newControlPlaneDaemon("kube-controller-manager", append(commonFlags,
			"--root-ca-file="+getTmpfsPath("apiserver.crt"),
			"--service-account-private-key-file="+getTmpfsPath("accounts.key"),
			"--flex-volume-plugin-dir="+getTmpfsPath("flex"),
			"--kube-api-qps=200",
			"--kube-api-burst=400",
		)...))
	}
	for _, daemon := range daemons {
		if err := daemon.Start(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) newAPIServer(hasControllers bool) *Daemon {
	server := newControlPlaneDaemon("kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379",
		"--cert-dir="+sandbox.GetTmpfsDirectory(),
		"--secure-port=443",
		"--advertise-address="+apiAddress,
		"--service-cluster-ip-range=10.96.0.0/24",
		"--endpoint-reconciler-type=none",
		"--token-auth-file="+getTmpfsPath("tokens"),
		"--authorization-mode=RBAC",
		"--allow-privileged",
		"--service-account-key-file="+getTmpfsPath("accounts.key"),
		"--service-account-signing-key-file="+getTmpfsPath("accounts.key"),
		"--service-account-issuer=https://"+apiAddress,
		"--kubelet-preferred-address-types=InternalIP",
	)
	if programs.GetKubernetesVersion() == "1.34" {
		server.Args = append(server.Args,
			"--feature-gates=MutatingAdmissionPolicy=true",
			"--runtime-config=admissionregistration.k8s.io/v1beta1=true",
		)
	}
	if !hasControllers {
		// Only controllers create the default service account and remove the not-ready taint.
		server.Args = append(server.Args, "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
	}
	server.checkReady = func(ctx context.Context) error {
		return c.Client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	}
	return server
}
