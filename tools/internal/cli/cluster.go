package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // Registers kubeconfig auth providers, such as oidc.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// At client-go's default rate limit of 5 requests per second, a burst of Events would delay the agent's node patches.
const (
	clientQPS   = 100
	clientBurst = 200
)

var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")

// ClusterFlags has kubectl's connection flags, such as --kubeconfig, --context and --namespace.
//
// It binds them with clientcmd and not with genericclioptions.ConfigFlags of k8s.io/cli-runtime. That package imports
// the standard plugin package through kustomize, which makes the Go linker pass -z now. go-nvml needs lazy symbol
// binding, so the gpu-affinity binary would fail at startup with "undefined symbol: nvml...".
type ClusterFlags struct {
	overrides    *clientcmd.ConfigOverrides
	clientConfig clientcmd.ClientConfig
}

// AddClusterFlags adds kubectl's connection flags to command. They are local flags and not persistent flags of the
// root command, so that they do not appear in the help of commands that use no cluster.
func AddClusterFlags(command *cobra.Command) *ClusterFlags {
	loadingRules := clientcmd.NewDefaultClientConfigLoadingRules()
	command.Flags().StringVar(&loadingRules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "",
		"Path to the kubeconfig file")

	flagNames := clientcmd.RecommendedConfigOverrideFlags("")
	flagNames.ClusterOverrideFlags.APIServer.ShortName = "s"
	// An empty name omits the flag. The API server does not support basic authentication.
	flagNames.AuthOverrideFlags.Username.LongName = ""
	flagNames.AuthOverrideFlags.Password.LongName = ""
	overrides := &clientcmd.ConfigOverrides{}
	clientcmd.BindOverrideFlags(overrides, command.Flags(), flagNames)

	return &ClusterFlags{
		overrides:    overrides,
		clientConfig: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loadingRules, overrides),
	}
}

// declareBooleanClusterFlags allows the boolean connection flags before the subcommand name. cobra passes all flags
// to the subcommand, but while it searches for that name it assumes that a flag which root does not declare has a
// value. It would therefore skip "status" in `--insecure-skip-tls-verify status`.
func declareBooleanClusterFlags(root *cobra.Command) {
	for _, name := range []string{clientcmd.FlagInsecure, clientcmd.FlagDisableCompression} {
		root.Flags().Bool(name, false, "")
		root.Flags().Lookup(name).Hidden = true
	}
}

// NewClient returns a client for the API server that the flags or the kubeconfig select.
// If they select none, it uses the in-cluster configuration of the pod that it runs in.
func (f *ClusterFlags) NewClient() (*kubernetes.Clientset, error) {
	config, err := f.loadRESTConfig()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (f *ClusterFlags) loadRESTConfig() (*rest.Config, error) {
	config, err := f.clientConfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err != nil {
		return nil, err
	}
	// clientcmd does not apply --request-timeout and --as to the in-cluster configuration.
	config.Timeout, err = clientcmd.ParseTimeout(f.overrides.Timeout)
	if err != nil {
		return nil, err
	}
	if authInfo := f.overrides.AuthInfo; authInfo.Impersonate != "" && config.Impersonate.UserName == "" {
		config.Impersonate = rest.ImpersonationConfig{
			UserName: authInfo.Impersonate,
			UID:      authInfo.ImpersonateUID,
			Groups:   authInfo.ImpersonateGroups,
		}
	}
	config.QPS = clientQPS
	config.Burst = clientBurst
	config.ContentType = runtime.ContentTypeProtobuf
	return config, nil
}

// getNamespaceFlag returns the value of --namespace, which is empty if the flag is not set.
func (f *ClusterFlags) getNamespaceFlag() string { return f.overrides.Context.Namespace }

// resolveNamespace returns --namespace if it is set, and otherwise the default namespace as kubectl determines it.
func (f *ClusterFlags) resolveNamespace() (string, error) {
	namespace, _, err := f.clientConfig.Namespace()
	return namespace, err
}
