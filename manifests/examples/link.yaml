# Requests the two GPUs with the fastest link between them, and is pinned to their local CPUs.
apiVersion: v1
kind: Pod
metadata:
  name: link
  annotations:
    nvidia.com/device-topology-mode: link
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          cpu: 500m
          memory: 1Gi
          nvidia.com/vgpu-number: 2
          nvidia.com/vgpu-memory: 10000
