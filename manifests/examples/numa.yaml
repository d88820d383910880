# Prefers four GPUs on one NUMA node, and is pinned to their local CPUs.
apiVersion: v1
kind: Pod
metadata:
  name: numa
  annotations:
    nvidia.com/device-topology-mode: numa
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          cpu: 500m
          memory: 1Gi
          nvidia.com/vgpu-number: 4
