# Requires two GPUs on one NUMA node, each with a local RDMA NIC. The NICs must be in the chart value nics.
apiVersion: v1
kind: Pod
metadata:
  name: near-nic
  annotations:
    nvidia.com/device-topology-mode: numa-strict
    gpu-affinity.nri.io/nic: near-strict
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --expect, "numa,rdma", --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 2
