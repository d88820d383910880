# Prefers a node with a free T4 GPU, and falls back to any other model.
apiVersion: v1
kind: Pod
metadata:
  name: model-preferred
spec:
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: gpu-affinity.nri.io/type.t4, operator: Exists}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
