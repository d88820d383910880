package cluster

// containerdConfigFormat takes the pause image and the CNI binary directory. It sets restrict_oom_score_adj
// because root may lack CAP_SYS_RESOURCE, which lowering an OOM score requires.
const containerdConfigFormat = `version = 3
imports = ["/var/lib/config/conf.d/*.toml"]
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = %q

[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = [%q]
conf_dir = "/var/lib/config/cni"

[plugins."io.containerd.nri.v1.nri"]
plugin_path = "/var/lib/config/nri"
`

// kubeletConfigFormat takes the node's name and number. The restart backoff is capped at 1 s,
// and disk thresholds are disabled because the node's directories are on a tmpfs.
const kubeletConfigFormat = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupRoot: /%s
address: 10.0.0.%d
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /var/lib/config/static
volumePluginDir: /var/lib/config/volumes
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.96.0.10]
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
maxPods: 300
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
`

// cniConfigFormat takes the node's number, which selects its bridge and pod subnet.
const cniConfigFormat = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods%[1]d", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.%[1]d.0.0/16"}}]}
`

const kubeconfigContent = `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://` + apiAddress + `", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: admin}}]
`
