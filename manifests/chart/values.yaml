image:
  repository: localhost/gpu-affinity
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How nodes advertise GPUs: resources (extended resources) or dra (Dynamic Resource Allocation).
# The node label gpu-affinity.nri.io/api overrides this value.
api: resources
# Also advertise and allocate nvidia.com/gpu. Must be false while NVIDIA's device plugin runs on any node.
serveNvidiaGPU: false

# GPU sharing mode: "off", trusted or enforced.
sharing: "off"
# Label selector for the nodes on which sharing is enabled, such as pool=inference. Empty selects all nodes.
sharingNodes: ""

# RDMA NICs that may be injected into containers, as device names or glob patterns such as mlx5_*.
nics: []
# Pin the containers of pods that set a topology mode to the CPUs that are local to their GPUs.
pinCPUs: true
# CPUs that are excluded from pinning, as a cpuset list such as "0-1,64-65".
reservedCPUs: ""
# Namespaces whose pods may access all GPUs through NVIDIA_VISIBLE_DEVICES, such as the namespace of DCGM.
monitoringNamespaces: []
featureGates:
  # Select GPUs by their links, and publish the links in the node annotation nvidia.com/node-device-topology.
  GPUTopology: true

admission:
  # Install without the mutating admission policies. GPU containers can then start without
  # GPUs while the agent is unavailable, and the scheduler ignores GPU topology.
  waive: false
  # Label selector for the namespaces whose pods are mutated and validated. Empty selects all namespaces.
  namespaceSelector: {}

# Host paths. With the GPU Operator, set driverRoot to /run/nvidia/driver
# and hookPath to /usr/local/nvidia/toolkit/nvidia-cdi-hook.
driverRoot: /
hookPath: /usr/bin/nvidia-cdi-hook
kubeletDir: /var/lib/kubelet
containerdSocket: /run/containerd/containerd.sock
nriSocket: /run/nri/nri.sock

# Simulate GPUs. The value is a preset name, the absolute path of a machine
# description file on each host, or an inline machine description.
machine: ""

# Select the GPU nodes: on a node without the NVIDIA driver, the agent pod stays NotReady.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests:
    cpu: 50m
    memory: 64Mi
# Minimum level of the agent's log messages: error, warn, info, debug or trace.
logLevel: info
# HTTP port of /metrics, /healthz and /readyz.
port: 9402
