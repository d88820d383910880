# Requests 8,000 MiB and 25% of the cores of one GPU. A node without GPU sharing allocates a whole GPU.
apiVersion: v1
kind: Pod
metadata:
  name: share
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-memory: 8000
          nvidia.com/vgpu-cores: 25
