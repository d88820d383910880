# Excludes the GPU pods of all other namespaces from this pod's node.
apiVersion: v1
kind: Pod
metadata:
  name: tenant-isolation
  annotations:
    gpu-affinity.nri.io/isolation: node
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
