# Limits the writes of each agent to the node that its ServiceAccount token is bound to.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-affinity-own-node
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: is-agent-service-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpu-affinity'
  variables:
    - name: agentNodeName
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: objectVersions
      expression: "[dyn(object), dyn(oldObject)].filter(version, version != null)"
  validations:
    - expression: >-
        variables.agentNodeName != '' && variables.objectVersions.all(version, variables.agentNodeName ==
          (request.resource.resource == 'nodes' ? version.metadata.name : version.spec.?nodeName.orValue('')))
      message: a gpu-affinity agent may modify only its own node, and the ResourceSlices and pods of that node
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'resourceslices' ||
        variables.objectVersions.all(version, version.spec.driver == 'gpu-affinity.nri.io')
      message: a gpu-affinity agent may modify only its own driver's ResourceSlices (spec.driver gpu-affinity.nri.io)
      reason: Forbidden
    # A write to nodes/status can change any label, and so make the node match the nodeSelector of other tenants' pods.
    - expression: >-
        request.resource.resource != 'nodes' ||
        variables.objectVersions.all(version, version.metadata.?labels.orValue({}).all(key,
          key.startsWith('gpu-affinity.nri.io/') || key.startsWith('nvidia.com/gpu.') ||
          variables.objectVersions.all(otherVersion,
            otherVersion.metadata.?labels[?key] == version.metadata.?labels[?key])))
      message: a gpu-affinity agent may modify only GPU labels (gpu-affinity.nri.io/* and nvidia.com/gpu.*)
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-affinity-own-node
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
spec:
  policyName: gpu-affinity-own-node
  validationActions: [Deny]
