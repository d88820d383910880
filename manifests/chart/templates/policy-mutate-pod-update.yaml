{{- with $apiVersion := include "gpu-affinity.mutatingPolicyAPIVersion" . }}
{{- $preferredField := "preferredDuringSchedulingIgnoredDuringExecution" }}
{{- $requiredField := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $addedResources := list
  "nvidia.com/vgpu-number" "gpu-affinity.nri.io/numa-gpus" "gpu-affinity.nri.io/nvlink-gpus"
  "gpu-affinity.nri.io/rdma-gpus" "gpu-affinity.nri.io/whole-gpus" -}}
# Restores the mutations of gpu-affinity-steer when a pod is updated, so that a second `kubectl apply` does not
# change immutable fields. It copies them from oldObject, so it also works for pods that an older chart mutated.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpu-affinity-keep
  labels: {{- include "gpu-affinity.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: was-mutated-on-create
      expression: >-
        oldObject.metadata.?labels[?'gpu-affinity.nri.io/tenant'].hasValue() &&
        oldObject.metadata.?annotations[?'required-plugins.noderesource.dev/pod'].orValue('').contains('gpu-affinity-guard')
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    # The "/pod" key follows the unscoped key if the update removes it, or does not change an inherited value.
    - name: inheritsUnscopedPlugins
      expression: >-
        [oldObject.metadata.annotations].exists(old,
          !('required-plugins.noderesource.dev/pod' in variables.annotations) ||
          variables.annotations['required-plugins.noderesource.dev/pod'] == old['required-plugins.noderesource.dev/pod'] &&
          old['required-plugins.noderesource.dev/pod'] ==
            old[?'required-plugins.noderesource.dev'].orValue({{ include "gpu-affinity.cel.agentPlugins" $ }} + ']'))
    {{- include "gpu-affinity.cel.pluginVariables" $ | nindent 4 }}
    {{- range $prefix, $pod := dict "new" "object" "old" "oldObject" }}
    - name: {{ $prefix }}PreferredTerms
      expression: {{ $pod }}.spec.?affinity.?nodeAffinity.?{{ $preferredField }}.orValue([])
    - name: {{ $prefix }}RequiredTerms
      expression: {{ $pod }}.spec.?affinity.?nodeAffinity.?{{ $requiredField }}.?nodeSelectorTerms.orValue([])
    - name: {{ $prefix }}Containers
      expression: {{ $pod }}.spec.containers + {{ $pod }}.spec.?initContainers.orValue([])
    {{- end }}
    # A node affinity requirement that oldObject lacks is the user's own change.
    # The policy must not overwrite it, so that the API server validates it.
    - name: isNodeAffinitySubset
      expression: >-
        variables.newPreferredTerms.all(term, term in variables.oldPreferredTerms) &&
        variables.newRequiredTerms.all(term, variables.oldRequiredTerms.exists(oldTerm,
          term.?matchFields == oldTerm.?matchFields &&
          term.?matchExpressions.orValue([]).all(requirement, requirement in oldTerm.?matchExpressions.orValue([]))))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # In order: the common patches, the added resources, node affinity, and pod anti-affinity.
        expression: >-
          {{- include "gpu-affinity.cel.commonPatches" $ | nindent 10 }}
          {{- range $field := list "limits" "requests" }}
          {{- range $resource := $addedResources }}
          {{- $oldQuantity := printf "variables.oldContainers[index].?resources.?%s[?'%s']" $field $resource }}
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?{{ $field }}.hasValue() &&
            {{- /* Users set vgpu-number themselves, so it is restored only if it is missing. */}}
            {{- if hasPrefix "nvidia" $resource }}
            !('{{ $resource }}' in container.resources.{{ $field }}) &&
            {{- end }}
            container.resources.{{ $field }}[?'{{ $resource }}'] !=
              {{ $oldQuantity }},
            JSONPatch{
              op: {{ $oldQuantity }}.hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/{{ $field }}/{{ replace "/" "~1" $resource }}',
              value: {{ $oldQuantity }}.orValue('')}) +
          {{- end }}
          {{- end }}
          (has(object.spec.affinity) || !has(oldObject.spec.affinity) ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}]) +
          (object.spec.?affinity.?nodeAffinity == oldObject.spec.?affinity.?nodeAffinity ||
            !variables.isNodeAffinitySubset ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity',
              value: {'{{ $preferredField }}': variables.oldPreferredTerms.map(term, {
                'weight': dyn(term.weight),
                'preference': dyn({
                  'matchFields':
                    {{- include "gpu-affinity.cel.copyRequirements" "term.preference.?matchFields" | nindent 20 }},
                  'matchExpressions':
                    {{- include "gpu-affinity.cel.copyRequirements" "term.preference.?matchExpressions" | nindent 20 }}})})}}] +
            (size(variables.oldRequiredTerms) == 0 ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/{{ $requiredField }}',
                value: {'nodeSelectorTerms': variables.oldRequiredTerms.map(term, {
                  'matchFields':
                    {{- include "gpu-affinity.cel.copyRequirements" "term.?matchFields" | nindent 20 }},
                  'matchExpressions':
                    {{- include "gpu-affinity.cel.copyRequirements" "term.?matchExpressions" | nindent 20 }}})}}])) +
          (!{{ include "gpu-affinity.cel.hasTenantAntiAffinity" "oldObject" | indent 12 | trim }} ||
            {{- include "gpu-affinity.cel.hasTenantAntiAffinity" "object" | nindent 12 }} ? [] :
            {{- include "gpu-affinity.cel.antiAffinityPatch" $ | nindent 12 }})
---
{{ include "gpu-affinity.policyBinding" (list $ $apiVersion "Mutating" "gpu-affinity-keep") }}
{{- end }}
