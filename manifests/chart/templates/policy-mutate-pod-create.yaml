{{- with $apiVersion := include "gpu-affinity.mutatingPolicyAPIVersion" . }}
{{- $preferredField := "preferredDuringSchedulingIgnoredDuringExecution" }}
{{- $requiredField := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $allContainers := "(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([]))" }}
{{- $maxEntryCount := include "gpu-affinity.cel.maxEntryCount" $ }}
{{- $annotationVariables := dict
  "topologyMode" "nvidia.com/device-topology-mode"
  "nodePolicy" "nvidia.com/node-scheduler-policy"
  "nicMode" "gpu-affinity.nri.io/nic"
  "isolation" "gpu-affinity.nri.io/isolation" }}
{{- $limitVariables := dict
  "vgpuNumberLimits" "nvidia.com/vgpu-number"
  "vgpuMemoryLimits" "nvidia.com/vgpu-memory"
  "vgpuCoresLimits" "nvidia.com/vgpu-cores"
  "nvidiaGPULimits" "nvidia.com/gpu" -}}
# Translates a GPU pod's annotations into resource requests and affinity for the default scheduler.
# Every patch is idempotent, so a copy of a mutated pod is not changed again.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpu-affinity-steer
  labels: {{- include "gpu-affinity.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: requests-gpus
      expression: >-
        {{- include "gpu-affinity.cel.requestsGPUs" (list $ $allContainers) | nindent 8 }}
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: inheritsUnscopedPlugins
      expression: "!('required-plugins.noderesource.dev/pod' in variables.annotations)"
    {{- include "gpu-affinity.cel.pluginVariables" $ | nindent 4 }}
    {{- range $name, $key := $annotationVariables }}
    - name: {{ $name }}
      expression: variables.annotations[?'{{ $key }}'].orValue('').trim().lowerAscii()
    {{- end }}
    {{- include "gpu-affinity.cel.filterVariables" $ | trim | nindent 4 }}
    # Each entry of a filter becomes a node label key. Oversized filters and entries are omitted,
    # so that the pod reaches gpu-affinity-check, which rejects it with the cause.
    {{- range $action := list "include" "exclude" }}
    {{- range $attribute := list "Type" "UUID" }}
    - name: {{ $action }}{{ $attribute }}Labels
      expression: >-
        size(variables.{{ $action }}{{ $attribute }}s) > {{ $maxEntryCount }} ? [] :
        variables.{{ $action }}{{ $attribute }}s.map(name,
          size(name) <= {{ include "gpu-affinity.cel.maxTypeLength" $ }}, 'gpu-affinity.nri.io/{{ lower $attribute }}.' + name)
    {{- end }}
    {{- end }}

    # The *Limits, *Paths and *Counts lists have one element per container: containers, then initContainers.
    - name: containerLimits
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
          .map(container, container.?resources.?limits.orValue({}))
    - name: containerPaths
      expression: >-
        variables.containerLimits.transformList(index, limits, index < size(object.spec.containers)
          ? '/spec/containers/' + string(index)
          : '/spec/initContainers/' + string(index - size(object.spec.containers)))
    {{- range $name, $resource := $limitVariables }}
    - name: {{ $name }}
      expression: >-
        variables.containerLimits.map(limits,
          '{{ $resource }}' in limits && quantity(limits['{{ $resource }}']).isInteger()
          ? quantity(limits['{{ $resource }}']).asInteger() : 0)
    {{- end }}
    - name: gpuCounts
      expression: >-
        variables.containerLimits.transformList(index, limits, [
          {{- if $.Values.serveNvidiaGPU }}
          variables.nvidiaGPULimits[index],
          {{- end }}
          'nvidia.com/vgpu-number' in limits ? variables.vgpuNumberLimits[index]
          : variables.vgpuMemoryLimits[index] > 0 || variables.vgpuCoresLimits[index] > 0 ? 1 : 0].max())
    - name: maxGPUCount
      expression: variables.gpuCounts.max()
    # Only the first container with the most GPUs requests the topology resource of a strict mode.
    - name: largestContainerCounts
      expression: >-
        variables.gpuCounts.transformList(index, gpuCount,
          index == variables.gpuCounts.indexOf(variables.maxGPUCount) ? gpuCount : 0)
    - name: zeroCounts
      expression: variables.gpuCounts.map(gpuCount, 0)
    - name: numaGPUCounts
      expression: "variables.topologyMode == 'numa-strict' ? variables.largestContainerCounts : variables.zeroCounts"
    - name: nvlinkGPUCounts
      expression: "variables.topologyMode == 'link-strict' ? variables.largestContainerCounts : variables.zeroCounts"
    - name: rdmaGPUCounts
      expression: "variables.nicMode == 'near-strict' ? variables.largestContainerCounts : variables.zeroCounts"
    - name: wholeGPUCounts
      {{- if eq (include "gpu-affinity.sharingMode" $) "off" }}
      expression: variables.zeroCounts
      {{- else }}
      expression: >-
        variables.gpuCounts.transformList(index, gpuCount,
          variables.vgpuMemoryLimits[index] == 0 || variables.nvidiaGPULimits[index] > 0 || variables.isolation == 'gpu'
          ? gpuCount : 0)
      {{- end }}

    - name: includeLabels
      expression: "size(variables.includeUUIDLabels) > 0 ? variables.includeUUIDLabels : variables.includeTypeLabels"
    # The exclusions are repeated for each of includeLabels. If that exceeds the cost limit, only the agent applies them.
    - name: excludeLabels
      expression: >-
        [variables.excludeTypeLabels + variables.excludeUUIDLabels].map(keys,
          size(keys) * size(variables.includeLabels) > {{ $maxEntryCount }} ? [] : keys)[0]
    # Each element is [key, operator, value]. Only hardware labels are required,
    # because a restarted kubelet kills a pod whose required node affinity no longer matches.
    - name: requiredExpressions
      expression: >-
        (variables.vgpuMemoryLimits.max() > 0
          ? [['nvidia.com/gpu.memory', 'Gt', string(variables.vgpuMemoryLimits.max() - 1)]] : []) +
        (variables.numaGPUCounts.max() > 1
          ? [['gpu-affinity.nri.io/numa-size', 'Gt', string(variables.maxGPUCount - 1)]] : []) +
        (variables.nvlinkGPUCounts.max() > 1
          ? [['gpu-affinity.nri.io/nvlink-size', 'Gt', string(variables.maxGPUCount - 1)]] : []) +
        variables.excludeLabels.map(key, [key, 'NotIn', 'all'])
    - name: requiredTerms
      expression: >-
        object.spec.?affinity.?nodeAffinity.?{{ $requiredField }}.?nodeSelectorTerms.orValue([{}])
    # "<key> <operator> <values>" of each requirement, for each of requiredTerms.
    - name: requirementIDs
      expression: >-
        variables.requiredTerms.map(term, term.?matchExpressions.orValue([]).map(requirement,
          ([dyn(requirement.key), dyn(requirement.operator)] + requirement.?values.orValue([])).join(' ')))
    # nodeSelectorTerms are ORed, so each term is repeated for each of includeLabels. Each element is
    # [term index, label key]; the key is empty if there is no include filter or the term already has one of its labels.
    # join and split flatten the nested list, which CEL cannot do before Kubernetes 1.35.
    - name: termLabelPairs
      expression: >-
        variables.requiredTerms.transformList(index, term,
          size(variables.includeLabels) == 0 || term.?matchExpressions.orValue([]).exists(requirement,
            requirement.operator == 'Exists' && requirement.key in variables.includeLabels)
          ? string(index) + ' '
          : variables.includeLabels.map(key, string(index) + ' ' + key).join(','))
        .join(',').split(',').map(pair, pair.split(' '))
    # "<weight> <first label key>" of each preferred term, which identifies the terms that were already added.
    - name: preferredTermIDs
      expression: >-
        object.spec.?affinity.?nodeAffinity.?{{ $preferredField }}.orValue([]).map(term,
          string(term.?weight.orValue(0)) + ' ' + term.?preference.?matchExpressions[?0].?key.orValue(''))
    - name: fitLabel
      expression: "'gpu-affinity.nri.io/fit-' + string(variables.maxGPUCount)"
    # The fitLabel values that match the preferred terms of weight 14, 28 and 56.
    # The matching weights add up to 14 * level, or to 14 * (8 - level) for spread. Level 0 matches no term.
    - name: fitLevelsPerWeight
      expression: >-
        variables.nodePolicy == 'spread'
        ? [['1', '3', '5', '7'], ['1', '2', '5', '6'], ['1', '2', '3', '4']]
        : [['1', '3', '5', '7'], ['2', '3', '6', '7'], ['4', '5', '6', '7']]
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # In order: the common patches, resources, preferred node affinity, required node affinity, pod anti-affinity.
        expression: >-
          {{- include "gpu-affinity.cel.commonPatches" $ | nindent 10 }}
          {{- range $field := list "limits" "requests" }}
          variables.gpuCounts.transformList(index, gpuCount, gpuCount > variables.vgpuNumberLimits[index], JSONPatch{
            op: 'add',
            path: variables.containerPaths[index] + '/resources/{{ $field }}/nvidia.com~1vgpu-number',
            value: string(gpuCount)}) +
          {{- range $resourcePrefix := list "numa" "nvlink" "rdma" "whole" }}
          variables.{{ $resourcePrefix }}GPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/{{ $resourcePrefix }}-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/{{ $field }}/gpu-affinity.nri.io~1{{ $resourcePrefix }}-gpus',
              value: string(gpuCount)}) +
          {{- end }}
          {{- end }}
          (has(object.spec.affinity) ? [] : [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}]) +
          (object.spec.?affinity.?nodeAffinity.hasValue() ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity', value: {}}]) +
          (size(variables.preferredTermIDs) > 0 ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/{{ $preferredField }}', value: []}]) +
          [14, 28, 56].transformList(index, weight,
            !(string(weight) + ' ' + variables.fitLabel in variables.preferredTermIDs),
            JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/{{ $preferredField }}/-', value: {
              'weight': dyn(weight),
              'preference': dyn({'matchExpressions': [{
                'key': dyn(variables.fitLabel),
                'operator': dyn('In'),
                'values': dyn(variables.fitLevelsPerWeight[index])}]})}}) +
          (size(variables.excludeUUIDLabels) == 0 ||
            '100 ' + variables.excludeUUIDLabels[0] in variables.preferredTermIDs ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/{{ $preferredField }}/-', value: {
              'weight': dyn(100),
              'preference': dyn({'matchExpressions':
                variables.excludeUUIDLabels.map(key, {'key': dyn(key), 'operator': dyn('DoesNotExist')})})}}]) +
          (size(variables.requiredExpressions) + size(variables.includeLabels) == 0 ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/{{ $requiredField }}', value: {
              'nodeSelectorTerms': variables.termLabelPairs.map(pair, [variables.requiredTerms[int(pair[0])]].map(term, {
                'matchFields': dyn(
                  {{- include "gpu-affinity.cel.copyRequirements" "term.?matchFields" | nindent 18 }}),
                'matchExpressions': dyn(
                  {{- include "gpu-affinity.cel.copyRequirements" "term.?matchExpressions" | nindent 18 }} +
                  variables.requiredExpressions.map(required,
                    !(required.join(' ') in variables.requirementIDs[int(pair[0])]),
                    {'key': dyn(required[0]), 'operator': dyn(required[1]), 'values': dyn([required[2]])}) +
                  (pair[1] == '' ? [] : [{'key': dyn(pair[1]), 'operator': dyn('Exists')}]))})[0])}}]) +
          (variables.isolation != 'node' ||
            {{- include "gpu-affinity.cel.hasTenantAntiAffinity" "object" | nindent 12 }} ? [] :
            {{- include "gpu-affinity.cel.antiAffinityPatch" $ | nindent 12 }})
---
{{ include "gpu-affinity.policyBinding" (list $ $apiVersion "Mutating" "gpu-affinity-steer") }}
{{- end }}
