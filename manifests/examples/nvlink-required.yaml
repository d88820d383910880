# Stays Pending until a node has four free GPUs that are connected by NVLink.
apiVersion: v1
kind: Pod
metadata:
  name: nvlink-required
  annotations:
    nvidia.com/device-topology-mode: link-strict
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --expect, nvlink, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 4
