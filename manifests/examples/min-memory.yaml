# Requests one GPU with at least 60,000 MiB of memory.
apiVersion: v1
kind: Pod
metadata:
  name: min-memory
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-memory: 60000
