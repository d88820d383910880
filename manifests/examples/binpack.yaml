# Prefers the most utilized node that has an optimal set of free GPUs. This is the default policy.
apiVersion: v1
kind: Pod
metadata:
  name: binpack
  annotations:
    nvidia.com/node-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
