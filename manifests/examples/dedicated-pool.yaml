# Runs on a dedicated node pool that the administrator has labeled and tainted:
#   kubectl label node NODE pool=research
#   kubectl taint node NODE pool=research:NoSchedule
apiVersion: v1
kind: Pod
metadata:
  name: dedicated-pool
spec:
  nodeSelector: {pool: research}
  tolerations:
    - {key: pool, value: research, effect: NoSchedule}
  containers:
    - name: main
      image: localhost/gpu-affinity:0.1.0
      args: [probe, --hold]
      resources:
        limits:
          nvidia.com/vgpu-number: 1
