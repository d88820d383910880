apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-affinity
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
---
# RBAC cannot restrict these rules to the agent's node. The admission policy gpu-affinity-own-node does that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-affinity
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-affinity
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-affinity}
subjects:
  - {kind: ServiceAccount, name: gpu-affinity, namespace: {{ .Release.Namespace }}}
