# Requires H100 or H200 GPUs. Each entry matches whole words of the model name, case-insensitively.
apiVersion: v1
kind: Pod
metadata:
  name: model-required
  annotations:
    nvidia.com/include-gpu-type: H100, H200
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 2
