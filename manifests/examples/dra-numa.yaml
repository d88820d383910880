# Requests two GPUs on one NUMA node, and is pinned to their local CPUs. Requires api: dra.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-numa
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.gpu-affinity.nri.io
            count: 2
      constraints:
        - matchAttribute: resource.kubernetes.io/numaNode
---
apiVersion: v1
kind: Pod
metadata:
  name: dra-numa
  annotations:
    nvidia.com/device-topology-mode: numa-strict
spec:
  resourceClaims:
    - name: gpus
      resourceClaimTemplateName: dra-numa
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --expect=numa, --hold]
      resources:
        claims:
          - name: gpus
