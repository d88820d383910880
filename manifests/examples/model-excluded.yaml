# Runs on any GPU model except H100 and L40S.
apiVersion: v1
kind: Pod
metadata:
  name: model-excluded
  annotations:
    nvidia.com/exclude-gpu-type: H100, L40S
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
