# Requests two GPUs, each with its local RDMA NIC. Requires api: dra, and the NICs in the chart value nics.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-nic
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: nic-local.gpu-affinity.nri.io
            count: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: dra-nic
  annotations:
    gpu-affinity.nri.io/nic: near-strict
spec:
  resourceClaims:
    - name: gpus
      resourceClaimTemplateName: dra-nic
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --expect=rdma, --hold]
      resources:
        claims:
          - name: gpus
