# Runs in a specific zone, such as the one that stores its data.
apiVersion: v1
kind: Pod
metadata:
  name: zone
spec:
  nodeSelector: {topology.kubernetes.io/zone: zone-b}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
