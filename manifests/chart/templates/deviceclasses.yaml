{{- range $name, $requiredAttribute := dict "gpu" "" "nvlink" "nvlink" "nic-local" "rdma" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}.gpu-affinity.nri.io
  labels: {{- include "gpu-affinity.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu-affinity.nri.io'{{ with $requiredAttribute }} && device.attributes['gpu-affinity.nri.io'].{{ . }}{{ end }}
{{- end }}
