{{- $schedulerPolicies := list "binpack" "spread" }}
{{- $enumAnnotations := dict
  "nvidia.com/device-topology-mode" (list "none" "link" "numa" "link-strict" "numa-strict")
  "nvidia.com/device-scheduler-policy" $schedulerPolicies
  "nvidia.com/node-scheduler-policy" $schedulerPolicies
  "gpu-affinity.nri.io/nic" (list "none" "near" "near-strict")
  "gpu-affinity.nri.io/isolation" (list "none" "gpu" "node") }}
{{- $filterKeys := list
  "nvidia.com/include-gpu-type" "nvidia.com/exclude-gpu-type"
  "nvidia.com/include-gpu-uuid" "nvidia.com/exclude-gpu-uuid" }}
{{- $invalidEntryReasons := dict
  "Type" "is not one GPU model: separate models with commas"
  "UUID" "is not a full GPU UUID: use the UUIDs that nvidia-smi -L prints" }}
{{- $maxEntryCount := include "gpu-affinity.cel.maxEntryCount" . }}
{{- $knownKeys := concat (keys $enumAnnotations | sortAlpha) $filterKeys -}}
# Rejects GPU pods and pod templates that have an invalid GPU annotation or limit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-affinity-check
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
spec:
  # The agent validates each request again when it allocates GPUs, so this policy can fail open.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  matchConditions:
    # Skip updates that keep the pod template, so that an existing invalid workload can still be scaled and deleted.
    - name: is-new-or-changed-template
      expression: >-
        oldObject == null || dyn(object).spec.?template != dyn(oldObject).spec.?template ||
        dyn(object).spec.?jobTemplate != dyn(oldObject).spec.?jobTemplate
  variables:
    - name: podTemplate
      expression: dyn(object).spec.?jobTemplate.spec.template.or(dyn(object).spec.?template).orValue(dyn(object))
    - name: containers
      expression: variables.podTemplate.spec.containers + variables.podTemplate.spec.?initContainers.orValue([])
    - name: requestsGPUs
      expression: >-
        {{- include "gpu-affinity.cel.requestsGPUs" (list . "variables.containers") | nindent 8 }}
    # annotations and containerLimits are empty for a pod without GPUs, so that every validation passes.
    - name: annotations
      expression: "variables.requestsGPUs ? variables.podTemplate.?metadata.?annotations.orValue({}) : {}"
    - name: containerLimits
      expression: >-
        variables.requestsGPUs ? variables.containers.map(container, container.?resources.?limits.orValue({})) : []
    {{- include "gpu-affinity.cel.filterVariables" $ | trim | nindent 4 }}
    {{- range $action := list "include" "exclude" }}
    - name: {{ $action }}TypesInvalid
      expression: >-
        variables.{{ $action }}Types.filter(name, size(name) > {{ include "gpu-affinity.cel.maxTypeLength" $ }} ||
          size(name.split('-').filter(token, token.matches({{ include "gpu-affinity.cel.modelNumberPattern" $ }}))) > 1)
    - name: {{ $action }}UUIDsInvalid
      expression: variables.{{ $action }}UUIDs.filter(name, !name.matches('^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$'))
    {{- end }}
    - name: knownKeys
      expression: >-
        {{ toJson $knownKeys }}
    # A key is misspelled if it has a distinctive part of a known key, or if replacing
    # two adjacent characters of a known key with at most four characters results in it.
    - name: misspelledKeys
      expression: >-
        variables.annotations.filter(key, !(key in variables.knownKeys) && [key.lowerAscii()].exists(lowerKey,
          lowerKey.matches('^gpu-?affinity[./]|device-topology-mode$|^(in|ex)clude-gpu-|^(node|device)-scheduler-policy$') ||
          lowerKey.matches('^nvidia([.][a-z]+)?/(nic$|isolation$|.*(topolog|clude.gpu|scheduler.polic))') ||
          variables.knownKeys.exists(knownKey,
            size(lowerKey) >= size(knownKey) - 2 && size(lowerKey) <= size(knownKey) + 2 &&
            knownKey.substring(1).split('').exists(index, character,
              lowerKey.startsWith(knownKey.substring(0, index)) && lowerKey.endsWith(knownKey.substring(index + 2))))))
  validations:
    {{- range $key, $allowedValues := $enumAnnotations }}
    - expression: >-
        variables.annotations[?'{{ $key }}'].orValue('').trim().lowerAscii()
        in {{ toJson (append $allowedValues "") }}
      message: "annotation {{ $key }} has an unknown value: use one of {{ join ", " $allowedValues }}"
      messageExpression: >-
        'annotation {{ $key }}: unknown value "' + variables.annotations['{{ $key }}'] +
        '": use one of {{ join ", " $allowedValues }}'
    {{- end }}
    {{- range $action := list "include" "exclude" }}
    {{- range $attribute, $reason := $invalidEntryReasons }}
    {{- $entries := printf "variables.%s%ss" $action $attribute }}
    {{- $messagePrefix := printf "annotation nvidia.com/%s-gpu-%s:" $action (lower $attribute) }}
    - expression: size({{ $entries }}) <= {{ $maxEntryCount }}
      message: "{{ $messagePrefix }} more than {{ $maxEntryCount }} entries: select nodes by label instead"
    - expression: size({{ $entries }}Invalid) == 0
      messageExpression: >-
        '{{ $messagePrefix }} "' + {{ $entries }}Invalid[0].find('.{0,64}') +
        '" {{ $reason }}'
    {{- end }}
    {{- end }}
    - expression: size(variables.misspelledKeys) == 0
      messageExpression: >-
        'unknown annotation ' + variables.misspelledKeys[0] + ': use one of {{ join ", " $knownKeys }}'
    {{- range $resource := .Values.serveNvidiaGPU | not | ternary (list "vgpu-number") (list "vgpu-number" "gpu") }}
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/{{ $resource }}'].orValue('0')).isGreaterThan(quantity('64')))
      message: "nvidia.com/{{ $resource }} is a number of GPUs on one node: use at most 64"
    {{- end }}
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/vgpu-memory'].orValue('0')).isGreaterThan(quantity('1Mi')))
      message: "nvidia.com/vgpu-memory is a number of MiB, without a unit: for 10Gi, write 10240"
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/vgpu-cores'].orValue('0')).isGreaterThan(quantity('100')))
      message: "nvidia.com/vgpu-cores is a percentage of each GPU: use at most 100"
---
{{ include "gpu-affinity.policyBinding" (list . "admissionregistration.k8s.io/v1" "Validating" "gpu-affinity-check") }}
