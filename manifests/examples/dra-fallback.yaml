# Requests two GPUs of one NVLink group, and falls back to any two GPUs of the node. Requires api: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-fallback
spec:
  spec:
    devices:
      requests:
        - name: gpus
          firstAvailable:
            - name: linked
              deviceClassName: nvlink.gpu-affinity.nri.io
              count: 2
            - name: any
              deviceClassName: gpu.gpu-affinity.nri.io
              count: 2
      constraints:
        - requests: [gpus/linked]
          matchAttribute: gpu-affinity.nri.io/nvlinkGroup
---
apiVersion: v1
kind: Pod
metadata:
  name: dra-fallback
  annotations:
    nvidia.com/device-topology-mode: link
spec:
  resourceClaims:
    - name: gpus
      resourceClaimTemplateName: dra-fallback
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        claims:
          - name: gpus
