package cli

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// fakeAPIServer is an HTTPS API server that records its requests. It lists two nodes, one per page, and no pods.
// It returns an empty object for a request that names a node or a pod.
type fakeAPIServer struct {
	*httptest.Server

	mutex    sync.Mutex
	requests []*http.Request
}

func startFakeAPIServer(t *testing.T) *fakeAPIServer {
	t.Helper()
	state, err := json.Marshal(apis.NodeState{
		Version: apis.NodeStateVersion,
		GPUs:    []apis.GPUState{{UUID: "GPU-a"}, {UUID: "GPU-b"}, {UUID: "GPU-c", Fault: "Xid 79"}, {UUID: "GPU-d"}},
		Free:    apis.FreeGroups{GPUs: 1, NUMA: 1},
		Assignments: []apis.ContainerAssignment{
			{Pod: "team-a/train", Container: "main", GPUs: []int{0}},
			{Pod: "team-b/infer", Container: "main", GPUs: []int{1}, MemoryMiB: 1000},
		},
		PendingPods: []apis.PendingPod{{Pod: "team-a/next", Reason: "1 free of 4"}},
	})
	require.NoError(t, err)
	annotations := map[string]string{apis.AnnotationNodeState: string(state)}

	server := &fakeAPIServer{}
	server.Server = httptest.NewTLSServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		server.recordRequest(request)
		writer.Header().Set("Content-Type", "application/json")
		switch {
		case request.URL.Path == "/api/v1/nodes" && !request.URL.Query().Has("continue"):
			nodes := []v1.Node{{Name: "node-1", Annotations: annotations}}
			assert.NoError(t, PrintJSON(writer, v1.NodeList{Continue: "page-2", Items: nodes}))
		case request.URL.Path == "/api/v1/nodes":
			nodes := []v1.Node{{Name: "node-2", Annotations: annotations}}
			assert.NoError(t, PrintJSON(writer, v1.NodeList{Items: nodes}))
		case request.URL.Path == "/api/v1/pods":
			assert.NoError(t, PrintJSON(writer, v1.PodList{}))
		case strings.HasPrefix(request.URL.Path, "/api/v1/nodes/"):
			assert.NoError(t, PrintJSON(writer, v1.Node{}))
		default:
			assert.NoError(t, PrintJSON(writer, v1.Pod{}))
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func (s *fakeAPIServer) recordRequest(request *http.Request) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.requests = append(s.requests, request.Clone(context.Background()))
}

func (s *fakeAPIServer) listRequests() []*http.Request {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.requests)
}

// buildKubeconfig returns a kubeconfig for the server with the contexts "a", which is the current one, and "b".
func (s *fakeAPIServer) buildKubeconfig() clientcmdapi.Config {
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	return clientcmdapi.Config{
		CurrentContext: "a",
		Clusters: map[string]*clientcmdapi.Cluster{
			"fake": {Server: s.URL, CertificateAuthorityData: certificate},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"a": {Token: "token-a"}, "b": {Token: "token-b"}},
		Contexts: map[string]*clientcmdapi.Context{
			"a": {Cluster: "fake", AuthInfo: "a", Namespace: "team-a"},
			"b": {Cluster: "fake", AuthInfo: "b", Namespace: "team-b"},
		},
	}
}

func writeKubeconfig(t *testing.T, kubeconfig clientcmdapi.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(kubeconfig, path))
	return path
}

// setKubeconfig makes kubeconfig the only cluster configuration: it hides the user's and the in-cluster one.
func setKubeconfig(t *testing.T, kubeconfig clientcmdapi.Config) {
	t.Helper()
	t.Setenv("KUBECONFIG", writeKubeconfig(t, kubeconfig))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
}

// setUpCluster starts a fakeAPIServer and selects it through KUBECONFIG.
func setUpCluster(t *testing.T) *fakeAPIServer {
	t.Helper()
	server := startFakeAPIServer(t)
	setKubeconfig(t, server.buildKubeconfig())
	return server
}

func parseClusterFlags(t *testing.T, flags string) *ClusterFlags {
	t.Helper()
	command := &cobra.Command{}
	clusterFlags := AddClusterFlags(command)
	require.NoError(t, command.ParseFlags(strings.Fields(flags)))
	return clusterFlags
}

func TestClusterFlagsApplyToRequests(t *testing.T) {
	testCases := []struct {
		name                 string
		commandLine          string
		expectedURL          string
		expectedToken        string
		expectedImpersonated string
	}{
		{
			name:          "current context",
			commandLine:   "explain x",
			expectedURL:   "/api/v1/namespaces/team-a/pods/x",
			expectedToken: "token-a",
		},
		{
			name:          "context",
			commandLine:   "explain x --context b",
			expectedURL:   "/api/v1/namespaces/team-b/pods/x",
			expectedToken: "token-b",
		},
		{
			name:          "namespace and kind prefix",
			commandLine:   "explain pod/x -n other",
			expectedURL:   "/api/v1/namespaces/other/pods/x",
			expectedToken: "token-a",
		},
		{
			name:          "namespace prefix overrides the flag",
			commandLine:   "explain prefix/x -n other",
			expectedURL:   "/api/v1/namespaces/prefix/pods/x",
			expectedToken: "token-a",
		},
		{
			name:                 "token, impersonation and timeout",
			commandLine:          "explain x --token token-c --as alice --request-timeout 30s",
			expectedURL:          "/api/v1/namespaces/team-a/pods/x?timeout=30s",
			expectedToken:        "token-c",
			expectedImpersonated: "alice",
		},
		{
			name:                 "flags before the subcommand",
			commandLine:          "-n other --context=b --as alice --request-timeout 30s explain x",
			expectedURL:          "/api/v1/namespaces/other/pods/x?timeout=30s",
			expectedToken:        "token-b",
			expectedImpersonated: "alice",
		},
		{
			name:          "flag value that is a subcommand name",
			commandLine:   "-n status explain x",
			expectedURL:   "/api/v1/namespaces/status/pods/x",
			expectedToken: "token-a",
		},
		{
			name:          "boolean flag before the subcommand",
			commandLine:   "--disable-compression explain x",
			expectedURL:   "/api/v1/namespaces/team-a/pods/x",
			expectedToken: "token-a",
		},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			server := setUpCluster(t)
			mustRunProgram(t, "", strings.Fields(testCase.commandLine)...)

			requests := server.listRequests()
			require.Len(t, requests, 1)
			assert.Equal(t, testCase.expectedURL, requests[0].URL.String())
			assert.Equal(t, "Bearer "+testCase.expectedToken, requests[0].Header.Get("Authorization"))
			assert.Equal(t, testCase.expectedImpersonated, requests[0].Header.Get("Impersonate-User"))
			assert.Contains(t, requests[0].Header.Get("Accept"), "application/vnd.kubernetes.protobuf")
		})
	}
}

func TestKubeconfigFlagOverridesEnvironment(t *testing.T) {
	environmentServer := setUpCluster(t)
	flagServer := startFakeAPIServer(t)
	mustRunProgram(t, "", "--kubeconfig", writeKubeconfig(t, flagServer.buildKubeconfig()), "status")
	assert.NotEmpty(t, flagServer.listRequests())
	assert.Empty(t, environmentServer.listRequests())
}

func TestServerFlagWithoutKubeconfig(t *testing.T) {
	server := startFakeAPIServer(t)
	setKubeconfig(t, clientcmdapi.Config{})
	mustRunProgram(t, "", "--server", server.URL, "--token", "token-c", "--insecure-skip-tls-verify", "status")

	requests := server.listRequests()
	require.NotEmpty(t, requests)
	assert.Equal(t, "Bearer token-c", requests[0].Header.Get("Authorization"))
}

func TestKubeconfigWithOIDCAuthProvider(t *testing.T) {
	server := startFakeAPIServer(t)
	// The provider does not verify the token, and contacts the issuer only after the token has expired.
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Hour).Unix())
	idToken := "header." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"
	kubeconfig := server.buildKubeconfig()
	kubeconfig.AuthInfos["a"] = &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
		Name:   "oidc",
		Config: map[string]string{"idp-issuer-url": server.URL, "client-id": "test", "id-token": idToken},
	}}
	setKubeconfig(t, kubeconfig)
	mustRunProgram(t, "", "explain", "x")

	requests := server.listRequests()
	require.Len(t, requests, 1)
	assert.Equal(t, "Bearer "+idToken, requests[0].Header.Get("Authorization"))
}

// staticClientConfig returns config without applying any flag, as clientcmd does for the in-cluster configuration.
type staticClientConfig struct {
	clientcmd.OverridingClientConfig

	config *rest.Config
}

func (c staticClientConfig) ClientConfig() (*rest.Config, error) { return c.config, nil }

func TestLoadRESTConfigAppliesFlagsToInClusterConfig(t *testing.T) {
	clusterFlags := parseClusterFlags(t, "--as alice --as-uid 7 --as-group admins --request-timeout 30s")
	clusterFlags.clientConfig = staticClientConfig{config: &rest.Config{}}
	config, err := clusterFlags.loadRESTConfig()
	require.NoError(t, err)
	assert.Equal(t, 30*time.Second, config.Timeout)
	expected := rest.ImpersonationConfig{UserName: "alice", UID: "7", Groups: []string{"admins"}}
	assert.Equal(t, expected, config.Impersonate)
}

func TestLoadRESTConfigSetsRateLimit(t *testing.T) {
	setUpCluster(t)
	config, err := parseClusterFlags(t, "").loadRESTConfig()
	require.NoError(t, err)
	assert.EqualValues(t, 100, config.QPS)
	assert.Equal(t, 200, config.Burst)
}

// NewClient sends no request, so this test connects to no server even if a default server address is introduced.
func TestNewClientWithoutServer(t *testing.T) {
	withoutCurrentContext := startFakeAPIServer(t).buildKubeconfig()
	withoutCurrentContext.CurrentContext = ""
	testCases := []struct {
		name       string
		kubeconfig clientcmdapi.Config
		flags      string
	}{
		{name: "empty kubeconfig"},
		{name: "no current context", kubeconfig: withoutCurrentContext},
		{name: "namespace flag", flags: "-n other"},
		{name: "token flag", flags: "--token token-c"},
		{name: "impersonation and timeout flags", flags: "--as alice --request-timeout 30s"},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			setKubeconfig(t, testCase.kubeconfig)
			_, err := parseClusterFlags(t, testCase.flags).NewClient()
			assert.EqualError(t, err, "no cluster is configured: set KUBECONFIG, or pass --kubeconfig")
		})
	}
}

func TestStatusFiltersOnlyByNamespaceFlag(t *testing.T) {
	const summary = "node-1: 4 x GPU, 1 free; largest groups: NVLink 0, NUMA 1, RDMA 0\n"
	setUpCluster(t)
	assert.Equal(t, summary+`  GPU 0  GPU-a  team-a/train (main)
  GPU 1  GPU-b  team-b/infer (main, 1000 MiB)
  GPU 2  GPU-c  unhealthy: Xid 79
  GPU 3  GPU-d  free
  pending: team-a/next: 1 free of 4
`, mustRunProgram(t, "", "status", "node/node-1"))
	assert.Equal(t, summary+`  GPU 1  GPU-b  team-b/infer (main, 1000 MiB)
  GPU 2  GPU-c  unhealthy: Xid 79
`, mustRunProgram(t, "", "-n", "team-b", "status", "node-1"))
}

func TestStatusReadsAllPages(t *testing.T) {
	server := setUpCluster(t)
	var output struct{ Nodes []struct{ Name string } }
	require.NoError(t, json.Unmarshal([]byte(mustRunProgram(t, "", "status", "-o", "json")), &output))
	assert.Equal(t, []struct{ Name string }{{"node-1"}, {"node-2"}}, output.Nodes)

	requests := server.listRequests()
	require.Len(t, requests, 2)
	assert.Equal(t, "/api/v1/nodes?limit=500", requests[0].URL.String())
	assert.Equal(t, "/api/v1/nodes?continue=page-2&limit=500", requests[1].URL.String())
}

func TestCleanupListsPodsInPages(t *testing.T) {
	server := setUpCluster(t)
	assert.Equal(t, "Nodes cleaned: 2\n", mustRunProgram(t, "", "cleanup"))

	requests := server.listRequests()
	index := slices.IndexFunc(requests, func(request *http.Request) bool { return request.URL.Path == "/api/v1/pods" })
	require.GreaterOrEqual(t, index, 0)
	assert.Equal(t, "500", requests[index].URL.Query().Get("limit"))
}
