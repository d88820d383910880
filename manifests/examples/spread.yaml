# Prefers the least utilized node, and on that node the GPUs that are farthest from allocated GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: spread
  annotations:
    nvidia.com/node-scheduler-policy: spread
    nvidia.com/device-scheduler-policy: spread
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
