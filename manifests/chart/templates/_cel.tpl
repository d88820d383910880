{{/* CEL fragments that several admission policies use. */}}

{{/*
requestsGPUs is true if a container has a nonzero GPU limit. An explicit vgpu-number overrides vgpu-memory and vgpu-cores.
Arguments: (list $ containersExpression). The one-element list binds the container's limits to a name.
*/}}
{{- define "gpu-affinity.cel.requestsGPUs" -}}
{{ index . 1 }}.exists(container,
  [container.?resources.?limits.orValue({})].exists(limits,
    {{- if (first .).Values.serveNvidiaGPU }}
    limits[?'nvidia.com/gpu'].orValue('0') != '0' ||
    {{- end }}
    limits[?'nvidia.com/vgpu-number'].orValue(limits[?'nvidia.com/vgpu-memory'].orValue('0') == '0'
      ? limits[?'nvidia.com/vgpu-cores'].orValue('0') : '1') != '0'))
{{- end }}

{{/* The syntax of the GPU filters, which topology/gpualloc/filter_syntax.go defines and documents. */}}
{{- define "gpu-affinity.cel.maxEntryCount" }}256{{ end }}
{{- define "gpu-affinity.cel.maxTypeLength" }}58{{ end }}
{{- define "gpu-affinity.cel.modelNumberPattern" -}}
'^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$'
{{- end }}

{{/*
filterVariables defines includeTypes, excludeTypes, includeUUIDs and excludeUUIDs from variables.annotations, as
gpualloc.ParseTypes and gpualloc.ParseUUIDs do. To limit the cost, parsing stops at the first entry after maxEntryCount.
*/}}
{{- define "gpu-affinity.cel.filterVariables" -}}
{{- $matchLimit := include "gpu-affinity.cel.maxEntryCount" . | add1 }}
{{- range $action := list "include" "exclude" }}
- name: {{ $action }}Types
  expression: >-
    variables.annotations[?'nvidia.com/{{ $action }}-gpu-type'].orValue('').lowerAscii()
      .findAll(r'[a-z0-9][^,;|\n，；、]*', {{ $matchLimit }})
      .map(entry, entry.findAll('[a-z0-9]+'))
      .map(tokens, tokens.join(tokens.all(token,
        token.matches({{ include "gpu-affinity.cel.modelNumberPattern" $ }})) ? ',' : '-'))
      .join(',').findAll('[^,]+')
- name: {{ $action }}UUIDs
  expression: >-
    variables.annotations[?'nvidia.com/{{ $action }}-gpu-uuid'].orValue('').lowerAscii()
      .findAll(r'(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*',
        {{ $matchLimit }})
      .map(entry, 'gpu-' + entry.findAll('[a-z0-9]+').join('-'))
      .map(name, name.substring(name.lastIndexOf('gpu-') + 4))
{{- end }}
{{- end }}

{{/* agentPlugins is the start of every required-plugins value: the agent's NRI plugins, as an unterminated JSON list. */}}
{{- define "gpu-affinity.cel.agentPlugins" }}'["gpu-affinity","gpu-affinity-guard"'{{ end }}

{{/*
pluginVariables defines pluginKeys, the required-plugins annotation keys, and otherPlugins, the pod's own NRI plugins
for each key. The value is a YAML list, which CEL cannot parse, so every word outside of a comment is a name.
A name has no character that JSON escapes, so no value can corrupt the list that commonPatches builds.
commonPatches always sets the "/pod" key, which overrides the unscoped key, so it takes its value from that key if
variables.inheritsUnscopedPlugins is true.
*/}}
{{- define "gpu-affinity.cel.pluginVariables" -}}
{{- $unscopedKey := "required-plugins.noderesource.dev" -}}
- name: pluginKeys
  expression: >-
    variables.annotations.filter(key, key == '{{ $unscopedKey }}' ||
      key.startsWith('{{ $unscopedKey }}/container.')) + ['{{ $unscopedKey }}/pod']
- name: otherPlugins
  expression: >-
    variables.pluginKeys
      .map(key, key == '{{ $unscopedKey }}/pod' && variables.inheritsUnscopedPlugins
        ? '{{ $unscopedKey }}' : key)
      .map(key, variables.annotations[?key].orValue('').findAll(r'#[^\r\n]*|\w[\w.+-]*'))
      .map(names, names.transformList(index, name, !name.startsWith('#') && names.indexOf(name) == index &&
        !(name in ['null', 'gpu-affinity', 'gpu-affinity-guard']), name))
{{- end }}

{{/*
commonPatches is the JSON patches that set the scheduler name, the tenant label, the required-plugins annotations and
the GPU toleration. It ends in "+". Both mutating policies apply it, because `kubectl apply` resets these fields to the
manifest's values on an update.
*/}}
{{- define "gpu-affinity.cel.commonPatches" -}}
(object.spec.?schedulerName.orValue('') in ['vgpu-scheduler', 'vgpu-manager']
  ? [JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'default-scheduler'}] : []) +
(has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
[JSONPatch{op: 'add', path: '/metadata/labels/gpu-affinity.nri.io~1tenant', value: request.namespace}] +
(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
variables.pluginKeys.transformList(index, key, JSONPatch{op: 'add',
  path: '/metadata/annotations/' + jsonpatch.escapeKey(key),
  value: {{ include "gpu-affinity.cel.agentPlugins" . }} +
    variables.otherPlugins[index].map(name, ',"' + name + '"').join() + ']'}) +
(has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}]) +
(object.spec.?tolerations.orValue([]).exists(toleration, toleration.?key.orValue('') == 'nvidia.com/gpu') ? [] :
  [JSONPatch{op: 'add', path: '/spec/tolerations/-',
    value: {'key': 'nvidia.com/gpu', 'operator': 'Exists', 'effect': 'NoSchedule'}}]) +
{{- end }}

{{/*
copyRequirements rebuilds an optional list of NodeSelectorRequirements from its strings. From Kubernetes 1.37,
a JSONPatch value can contain a string of the admitted object, but not one of its lists or objects.
Argument: the expression of the optional list.
*/}}
{{- define "gpu-affinity.cel.copyRequirements" -}}
{{ . }}.orValue([]).map(requirement, {
  'key': dyn(requirement.?key.orValue('')),
  'operator': dyn(requirement.?operator.orValue('')),
  'values': dyn(requirement.?values.orValue([]).map(value, value))})
{{- end }}

{{/*
hasTenantAntiAffinity is true if a pod has the anti-affinity term that antiAffinityPatch adds.
Argument: the expression of the pod, object or oldObject.
*/}}
{{- define "gpu-affinity.cel.hasTenantAntiAffinity" -}}
{{ . }}.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).exists(term,
  term.?labelSelector.?matchExpressions[?0].?key.orValue('') == 'gpu-affinity.nri.io/tenant')
{{- end }}

{{/*
antiAffinityPatch is the JSON patches for "isolation: node": required anti-affinity to the GPU pods of all other
namespaces. /spec/affinity must already exist.
*/}}
{{- define "gpu-affinity.cel.antiAffinityPatch" -}}
{{- $requiredField := "requiredDuringSchedulingIgnoredDuringExecution" -}}
(object.spec.?affinity.?podAntiAffinity.hasValue() ? [] :
  [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity', value: {}}]) +
(size(object.spec.?affinity.?podAntiAffinity.?{{ $requiredField }}.orValue([])) > 0 ? [] :
  [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/{{ $requiredField }}', value: []}]) +
[JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/{{ $requiredField }}/-', value: {
  'topologyKey': dyn('kubernetes.io/hostname'),
  'namespaceSelector': dyn({}),
  'labelSelector': dyn({'matchExpressions': [
    {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('Exists')},
    {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('NotIn'), 'values': dyn([request.namespace])}]})}}]
{{- end }}
