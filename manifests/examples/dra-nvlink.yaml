# Requests two GPUs of one NVLink group. Requires api: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-nvlink
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: nvlink.gpu-affinity.nri.io
            count: 2
      constraints:
        - matchAttribute: gpu-affinity.nri.io/nvlinkGroup
---
apiVersion: v1
kind: Pod
metadata:
  name: dra-nvlink
  annotations:
    nvidia.com/device-topology-mode: link-strict
spec:
  resourceClaims:
    - name: gpus
      resourceClaimTemplateName: dra-nvlink
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --expect=nvlink, --hold]
      resources:
        claims:
          - name: gpus
