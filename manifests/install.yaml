---
# Source: gpu-affinity/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-affinity
  namespace: kube-system
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
---
# Source: gpu-affinity/templates/rbac.yaml
# RBAC cannot restrict these rules to the agent's node. The admission policy gpu-affinity-own-node does that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-affinity
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
---
# Source: gpu-affinity/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-affinity
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-affinity}
subjects:
  - {kind: ServiceAccount, name: gpu-affinity, namespace: kube-system}

---
# Source: gpu-affinity/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-affinity
  namespace: kube-system
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-affinity
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-affinity
        app.kubernetes.io/instance: "gpu-affinity"
      annotations:
        # The agent tries to create the container validator-check, which requires an NRI plugin that does not exist.
        # containerd rejects it only if the NRI default validator is enabled.
        required-plugins.noderesource.dev/container.validator-check: '["validator-check-absent"]'
        prometheus.io/scrape: "true"
        prometheus.io/port: "9402"
    spec:
      serviceAccountName: gpu-affinity
      priorityClassName: "system-node-critical"
      imagePullSecrets: []
      nodeSelector:
        kubernetes.io/os: linux
      affinity: {}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: agent
          image: "localhost/gpu-affinity:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --api=resources
            - --sharing=off
            - "--sharing-nodes="
            - --serve-nvidia-gpu=false
            - --pin-cpus=true
            - "--reserved-cpus="
            - "--nics="
            - "--monitoring-namespaces="
            - --feature-gates=GPUTopology=true
          # These options are environment variables so that `gpu-affinity doctor` inherits them through `kubectl exec`.
          env:
            - name: GPU_AFFINITY_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: GPU_AFFINITY_LISTEN, value: ":9402"}
            - {name: GPU_AFFINITY_HOST_ROOT, value: /host}
            - {name: GPU_AFFINITY_CONTAINERD_SOCKET, value: "/run/containerd/containerd.sock"}
            - {name: GPU_AFFINITY_DRIVER_ROOT, value: "/"}
            - {name: GPU_AFFINITY_HOOK_PATH, value: "/usr/bin/nvidia-cdi-hook"}
            - {name: GPU_AFFINITY_KUBELET_DIR, value: "/var/lib/kubelet"}
            - {name: GPU_AFFINITY_NRI_SOCKET, value: "/run/nri/nri.sock"}
            # The Go runtime allocates memory per GOMAXPROCS. The default would double the agent's memory use on a DGX.
            - {name: GOMAXPROCS, value: "2"}
          ports:
            - {name: metrics, containerPort: 9402}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            # NVML must open every GPU device node. An NRI plugin can already modify every container on the node.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: HostToContainer}
            - {name: cdi, mountPath: /run/cdi}
            - {name: state, mountPath: /run/gpu-affinity}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /run/gpu-affinity, type: DirectoryOrCreate}}

---
# Source: gpu-affinity/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.gpu-affinity.nri.io
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu-affinity.nri.io'
---
# Source: gpu-affinity/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nic-local.gpu-affinity.nri.io
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu-affinity.nri.io' && device.attributes['gpu-affinity.nri.io'].rdma
---
# Source: gpu-affinity/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nvlink.gpu-affinity.nri.io
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu-affinity.nri.io' && device.attributes['gpu-affinity.nri.io'].nvlink

---
# Source: gpu-affinity/templates/policy-mutate-pod-create.yaml
# Translates a GPU pod's annotations into resource requests and affinity for the default scheduler.
# Every patch is idempotent, so a copy of a mutated pod is not changed again.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: gpu-affinity-steer
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: requests-gpus
      expression: >-
        (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
          [container.?resources.?limits.orValue({})].exists(limits,
            limits[?'nvidia.com/vgpu-number'].orValue(limits[?'nvidia.com/vgpu-memory'].orValue('0') == '0'
              ? limits[?'nvidia.com/vgpu-cores'].orValue('0') : '1') != '0'))
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: inheritsUnscopedPlugins
      expression: "!('required-plugins.noderesource.dev/pod' in variables.annotations)"
    - name: pluginKeys
      expression: >-
        variables.annotations.filter(key, key == 'required-plugins.noderesource.dev' ||
          key.startsWith('required-plugins.noderesource.dev/container.')) + ['required-plugins.noderesource.dev/pod']
    - name: otherPlugins
      expression: >-
        variables.pluginKeys
          .map(key, key == 'required-plugins.noderesource.dev/pod' && variables.inheritsUnscopedPlugins
            ? 'required-plugins.noderesource.dev' : key)
          .map(key, variables.annotations[?key].orValue('').findAll(r'#[^\r\n]*|\w[\w.+-]*'))
          .map(names, names.transformList(index, name, !name.startsWith('#') && names.indexOf(name) == index &&
            !(name in ['null', 'gpu-affinity', 'gpu-affinity-guard']), name))
    - name: isolation
      expression: variables.annotations[?'gpu-affinity.nri.io/isolation'].orValue('').trim().lowerAscii()
    - name: nicMode
      expression: variables.annotations[?'gpu-affinity.nri.io/nic'].orValue('').trim().lowerAscii()
    - name: nodePolicy
      expression: variables.annotations[?'nvidia.com/node-scheduler-policy'].orValue('').trim().lowerAscii()
    - name: topologyMode
      expression: variables.annotations[?'nvidia.com/device-topology-mode'].orValue('').trim().lowerAscii()
    - name: includeTypes
      expression: >-
        variables.annotations[?'nvidia.com/include-gpu-type'].orValue('').lowerAscii()
          .findAll(r'[a-z0-9][^,;|\n，；、]*', 257)
          .map(entry, entry.findAll('[a-z0-9]+'))
          .map(tokens, tokens.join(tokens.all(token,
            token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$')) ? ',' : '-'))
          .join(',').findAll('[^,]+')
    - name: includeUUIDs
      expression: >-
        variables.annotations[?'nvidia.com/include-gpu-uuid'].orValue('').lowerAscii()
          .findAll(r'(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*',
            257)
          .map(entry, 'gpu-' + entry.findAll('[a-z0-9]+').join('-'))
          .map(name, name.substring(name.lastIndexOf('gpu-') + 4))
    - name: excludeTypes
      expression: >-
        variables.annotations[?'nvidia.com/exclude-gpu-type'].orValue('').lowerAscii()
          .findAll(r'[a-z0-9][^,;|\n，；、]*', 257)
          .map(entry, entry.findAll('[a-z0-9]+'))
          .map(tokens, tokens.join(tokens.all(token,
            token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$')) ? ',' : '-'))
          .join(',').findAll('[^,]+')
    - name: excludeUUIDs
      expression: >-
        variables.annotations[?'nvidia.com/exclude-gpu-uuid'].orValue('').lowerAscii()
          .findAll(r'(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*',
            257)
          .map(entry, 'gpu-' + entry.findAll('[a-z0-9]+').join('-'))
          .map(name, name.substring(name.lastIndexOf('gpu-') + 4))
    # Each entry of a filter becomes a node label key. Oversized filters and entries are omitted,
    # so that the pod reaches gpu-affinity-check, which rejects it with the cause.
    - name: includeTypeLabels
      expression: >-
        size(variables.includeTypes) > 256 ? [] :
        variables.includeTypes.map(name,
          size(name) <= 58, 'gpu-affinity.nri.io/type.' + name)
    - name: includeUUIDLabels
      expression: >-
        size(variables.includeUUIDs) > 256 ? [] :
        variables.includeUUIDs.map(name,
          size(name) <= 58, 'gpu-affinity.nri.io/uuid.' + name)
    - name: excludeTypeLabels
      expression: >-
        size(variables.excludeTypes) > 256 ? [] :
        variables.excludeTypes.map(name,
          size(name) <= 58, 'gpu-affinity.nri.io/type.' + name)
    - name: excludeUUIDLabels
      expression: >-
        size(variables.excludeUUIDs) > 256 ? [] :
        variables.excludeUUIDs.map(name,
          size(name) <= 58, 'gpu-affinity.nri.io/uuid.' + name)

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
    - name: nvidiaGPULimits
      expression: >-
        variables.containerLimits.map(limits,
          'nvidia.com/gpu' in limits && quantity(limits['nvidia.com/gpu']).isInteger()
          ? quantity(limits['nvidia.com/gpu']).asInteger() : 0)
    - name: vgpuCoresLimits
      expression: >-
        variables.containerLimits.map(limits,
          'nvidia.com/vgpu-cores' in limits && quantity(limits['nvidia.com/vgpu-cores']).isInteger()
          ? quantity(limits['nvidia.com/vgpu-cores']).asInteger() : 0)
    - name: vgpuMemoryLimits
      expression: >-
        variables.containerLimits.map(limits,
          'nvidia.com/vgpu-memory' in limits && quantity(limits['nvidia.com/vgpu-memory']).isInteger()
          ? quantity(limits['nvidia.com/vgpu-memory']).asInteger() : 0)
    - name: vgpuNumberLimits
      expression: >-
        variables.containerLimits.map(limits,
          'nvidia.com/vgpu-number' in limits && quantity(limits['nvidia.com/vgpu-number']).isInteger()
          ? quantity(limits['nvidia.com/vgpu-number']).asInteger() : 0)
    - name: gpuCounts
      expression: >-
        variables.containerLimits.transformList(index, limits, [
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
      expression: variables.zeroCounts

    - name: includeLabels
      expression: "size(variables.includeUUIDLabels) > 0 ? variables.includeUUIDLabels : variables.includeTypeLabels"
    # The exclusions are repeated for each of includeLabels. If that exceeds the cost limit, only the agent applies them.
    - name: excludeLabels
      expression: >-
        [variables.excludeTypeLabels + variables.excludeUUIDLabels].map(keys,
          size(keys) * size(variables.includeLabels) > 256 ? [] : keys)[0]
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
        object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([{}])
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
        object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]).map(term,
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
          (object.spec.?schedulerName.orValue('') in ['vgpu-scheduler', 'vgpu-manager']
            ? [JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'default-scheduler'}] : []) +
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/labels/gpu-affinity.nri.io~1tenant', value: request.namespace}] +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          variables.pluginKeys.transformList(index, key, JSONPatch{op: 'add',
            path: '/metadata/annotations/' + jsonpatch.escapeKey(key),
            value: '["gpu-affinity","gpu-affinity-guard"' +
              variables.otherPlugins[index].map(name, ',"' + name + '"').join() + ']'}) +
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}]) +
          (object.spec.?tolerations.orValue([]).exists(toleration, toleration.?key.orValue('') == 'nvidia.com/gpu') ? [] :
            [JSONPatch{op: 'add', path: '/spec/tolerations/-',
              value: {'key': 'nvidia.com/gpu', 'operator': 'Exists', 'effect': 'NoSchedule'}}]) +
          variables.gpuCounts.transformList(index, gpuCount, gpuCount > variables.vgpuNumberLimits[index], JSONPatch{
            op: 'add',
            path: variables.containerPaths[index] + '/resources/limits/nvidia.com~1vgpu-number',
            value: string(gpuCount)}) +
          variables.numaGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/numa-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/limits/gpu-affinity.nri.io~1numa-gpus',
              value: string(gpuCount)}) +
          variables.nvlinkGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/nvlink-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/limits/gpu-affinity.nri.io~1nvlink-gpus',
              value: string(gpuCount)}) +
          variables.rdmaGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/rdma-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/limits/gpu-affinity.nri.io~1rdma-gpus',
              value: string(gpuCount)}) +
          variables.wholeGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/whole-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/limits/gpu-affinity.nri.io~1whole-gpus',
              value: string(gpuCount)}) +
          variables.gpuCounts.transformList(index, gpuCount, gpuCount > variables.vgpuNumberLimits[index], JSONPatch{
            op: 'add',
            path: variables.containerPaths[index] + '/resources/requests/nvidia.com~1vgpu-number',
            value: string(gpuCount)}) +
          variables.numaGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/numa-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/requests/gpu-affinity.nri.io~1numa-gpus',
              value: string(gpuCount)}) +
          variables.nvlinkGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/nvlink-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/requests/gpu-affinity.nri.io~1nvlink-gpus',
              value: string(gpuCount)}) +
          variables.rdmaGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/rdma-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/requests/gpu-affinity.nri.io~1rdma-gpus',
              value: string(gpuCount)}) +
          variables.wholeGPUCounts.transformList(index, gpuCount,
            gpuCount > 0 || 'gpu-affinity.nri.io/whole-gpus' in variables.containerLimits[index], JSONPatch{
              op: gpuCount > 0 ? 'add' : 'remove',
              path: variables.containerPaths[index] + '/resources/requests/gpu-affinity.nri.io~1whole-gpus',
              value: string(gpuCount)}) +
          (has(object.spec.affinity) ? [] : [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}]) +
          (object.spec.?affinity.?nodeAffinity.hasValue() ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity', value: {}}]) +
          (size(variables.preferredTermIDs) > 0 ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution', value: []}]) +
          [14, 28, 56].transformList(index, weight,
            !(string(weight) + ' ' + variables.fitLabel in variables.preferredTermIDs),
            JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/-', value: {
              'weight': dyn(weight),
              'preference': dyn({'matchExpressions': [{
                'key': dyn(variables.fitLabel),
                'operator': dyn('In'),
                'values': dyn(variables.fitLevelsPerWeight[index])}]})}}) +
          (size(variables.excludeUUIDLabels) == 0 ||
            '100 ' + variables.excludeUUIDLabels[0] in variables.preferredTermIDs ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/-', value: {
              'weight': dyn(100),
              'preference': dyn({'matchExpressions':
                variables.excludeUUIDLabels.map(key, {'key': dyn(key), 'operator': dyn('DoesNotExist')})})}}]) +
          (size(variables.requiredExpressions) + size(variables.includeLabels) == 0 ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution', value: {
              'nodeSelectorTerms': variables.termLabelPairs.map(pair, [variables.requiredTerms[int(pair[0])]].map(term, {
                'matchFields': dyn(
                  term.?matchFields.orValue([]).map(requirement, {
                    'key': dyn(requirement.?key.orValue('')),
                    'operator': dyn(requirement.?operator.orValue('')),
                    'values': dyn(requirement.?values.orValue([]).map(value, value))})),
                'matchExpressions': dyn(
                  term.?matchExpressions.orValue([]).map(requirement, {
                    'key': dyn(requirement.?key.orValue('')),
                    'operator': dyn(requirement.?operator.orValue('')),
                    'values': dyn(requirement.?values.orValue([]).map(value, value))}) +
                  variables.requiredExpressions.map(required,
                    !(required.join(' ') in variables.requirementIDs[int(pair[0])]),
                    {'key': dyn(required[0]), 'operator': dyn(required[1]), 'values': dyn([required[2]])}) +
                  (pair[1] == '' ? [] : [{'key': dyn(pair[1]), 'operator': dyn('Exists')}]))})[0])}}]) +
          (variables.isolation != 'node' ||
            object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).exists(term,
              term.?labelSelector.?matchExpressions[?0].?key.orValue('') == 'gpu-affinity.nri.io/tenant') ? [] :
            (object.spec.?affinity.?podAntiAffinity.hasValue() ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity', value: {}}]) +
            (size(object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([])) > 0 ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution', value: []}]) +
            [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/-', value: {
              'topologyKey': dyn('kubernetes.io/hostname'),
              'namespaceSelector': dyn({}),
              'labelSelector': dyn({'matchExpressions': [
                {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('Exists')},
                {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('NotIn'), 'values': dyn([request.namespace])}]})}}])
---
# Source: gpu-affinity/templates/policy-mutate-pod-update.yaml
# Restores the mutations of gpu-affinity-steer when a pod is updated, so that a second `kubectl apply` does not
# change immutable fields. It copies them from oldObject, so it also works for pods that an older chart mutated.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: gpu-affinity-keep
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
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
            old[?'required-plugins.noderesource.dev'].orValue('["gpu-affinity","gpu-affinity-guard"' + ']'))
    - name: pluginKeys
      expression: >-
        variables.annotations.filter(key, key == 'required-plugins.noderesource.dev' ||
          key.startsWith('required-plugins.noderesource.dev/container.')) + ['required-plugins.noderesource.dev/pod']
    - name: otherPlugins
      expression: >-
        variables.pluginKeys
          .map(key, key == 'required-plugins.noderesource.dev/pod' && variables.inheritsUnscopedPlugins
            ? 'required-plugins.noderesource.dev' : key)
          .map(key, variables.annotations[?key].orValue('').findAll(r'#[^\r\n]*|\w[\w.+-]*'))
          .map(names, names.transformList(index, name, !name.startsWith('#') && names.indexOf(name) == index &&
            !(name in ['null', 'gpu-affinity', 'gpu-affinity-guard']), name))
    - name: newPreferredTerms
      expression: object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])
    - name: newRequiredTerms
      expression: object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
    - name: newContainers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: oldPreferredTerms
      expression: oldObject.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])
    - name: oldRequiredTerms
      expression: oldObject.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
    - name: oldContainers
      expression: oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])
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
          (object.spec.?schedulerName.orValue('') in ['vgpu-scheduler', 'vgpu-manager']
            ? [JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'default-scheduler'}] : []) +
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/labels/gpu-affinity.nri.io~1tenant', value: request.namespace}] +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          variables.pluginKeys.transformList(index, key, JSONPatch{op: 'add',
            path: '/metadata/annotations/' + jsonpatch.escapeKey(key),
            value: '["gpu-affinity","gpu-affinity-guard"' +
              variables.otherPlugins[index].map(name, ',"' + name + '"').join() + ']'}) +
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}]) +
          (object.spec.?tolerations.orValue([]).exists(toleration, toleration.?key.orValue('') == 'nvidia.com/gpu') ? [] :
            [JSONPatch{op: 'add', path: '/spec/tolerations/-',
              value: {'key': 'nvidia.com/gpu', 'operator': 'Exists', 'effect': 'NoSchedule'}}]) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?limits.hasValue() &&
            !('nvidia.com/vgpu-number' in container.resources.limits) &&
            container.resources.limits[?'nvidia.com/vgpu-number'] !=
              variables.oldContainers[index].?resources.?limits[?'nvidia.com/vgpu-number'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?limits[?'nvidia.com/vgpu-number'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/limits/nvidia.com~1vgpu-number',
              value: variables.oldContainers[index].?resources.?limits[?'nvidia.com/vgpu-number'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?limits.hasValue() &&
            container.resources.limits[?'gpu-affinity.nri.io/numa-gpus'] !=
              variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/numa-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/numa-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/limits/gpu-affinity.nri.io~1numa-gpus',
              value: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/numa-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?limits.hasValue() &&
            container.resources.limits[?'gpu-affinity.nri.io/nvlink-gpus'] !=
              variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/nvlink-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/nvlink-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/limits/gpu-affinity.nri.io~1nvlink-gpus',
              value: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/nvlink-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?limits.hasValue() &&
            container.resources.limits[?'gpu-affinity.nri.io/rdma-gpus'] !=
              variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/rdma-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/rdma-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/limits/gpu-affinity.nri.io~1rdma-gpus',
              value: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/rdma-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?limits.hasValue() &&
            container.resources.limits[?'gpu-affinity.nri.io/whole-gpus'] !=
              variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/whole-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/whole-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/limits/gpu-affinity.nri.io~1whole-gpus',
              value: variables.oldContainers[index].?resources.?limits[?'gpu-affinity.nri.io/whole-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?requests.hasValue() &&
            !('nvidia.com/vgpu-number' in container.resources.requests) &&
            container.resources.requests[?'nvidia.com/vgpu-number'] !=
              variables.oldContainers[index].?resources.?requests[?'nvidia.com/vgpu-number'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?requests[?'nvidia.com/vgpu-number'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/requests/nvidia.com~1vgpu-number',
              value: variables.oldContainers[index].?resources.?requests[?'nvidia.com/vgpu-number'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?requests.hasValue() &&
            container.resources.requests[?'gpu-affinity.nri.io/numa-gpus'] !=
              variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/numa-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/numa-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/requests/gpu-affinity.nri.io~1numa-gpus',
              value: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/numa-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?requests.hasValue() &&
            container.resources.requests[?'gpu-affinity.nri.io/nvlink-gpus'] !=
              variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/nvlink-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/nvlink-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/requests/gpu-affinity.nri.io~1nvlink-gpus',
              value: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/nvlink-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?requests.hasValue() &&
            container.resources.requests[?'gpu-affinity.nri.io/rdma-gpus'] !=
              variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/rdma-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/rdma-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/requests/gpu-affinity.nri.io~1rdma-gpus',
              value: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/rdma-gpus'].orValue('')}) +
          variables.newContainers.transformList(index, container,
            index < size(variables.oldContainers) && container.?resources.?requests.hasValue() &&
            container.resources.requests[?'gpu-affinity.nri.io/whole-gpus'] !=
              variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/whole-gpus'],
            JSONPatch{
              op: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/whole-gpus'].hasValue() ? 'add' : 'remove',
              path: (index < size(object.spec.containers)
                ? '/spec/containers/' + string(index)
                : '/spec/initContainers/' + string(index - size(object.spec.containers))) +
                '/resources/requests/gpu-affinity.nri.io~1whole-gpus',
              value: variables.oldContainers[index].?resources.?requests[?'gpu-affinity.nri.io/whole-gpus'].orValue('')}) +
          (has(object.spec.affinity) || !has(oldObject.spec.affinity) ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}]) +
          (object.spec.?affinity.?nodeAffinity == oldObject.spec.?affinity.?nodeAffinity ||
            !variables.isNodeAffinitySubset ? [] :
            [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity',
              value: {'preferredDuringSchedulingIgnoredDuringExecution': variables.oldPreferredTerms.map(term, {
                'weight': dyn(term.weight),
                'preference': dyn({
                  'matchFields':
                    term.preference.?matchFields.orValue([]).map(requirement, {
                      'key': dyn(requirement.?key.orValue('')),
                      'operator': dyn(requirement.?operator.orValue('')),
                      'values': dyn(requirement.?values.orValue([]).map(value, value))}),
                  'matchExpressions':
                    term.preference.?matchExpressions.orValue([]).map(requirement, {
                      'key': dyn(requirement.?key.orValue('')),
                      'operator': dyn(requirement.?operator.orValue('')),
                      'values': dyn(requirement.?values.orValue([]).map(value, value))})})})}}] +
            (size(variables.oldRequiredTerms) == 0 ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution',
                value: {'nodeSelectorTerms': variables.oldRequiredTerms.map(term, {
                  'matchFields':
                    term.?matchFields.orValue([]).map(requirement, {
                      'key': dyn(requirement.?key.orValue('')),
                      'operator': dyn(requirement.?operator.orValue('')),
                      'values': dyn(requirement.?values.orValue([]).map(value, value))}),
                  'matchExpressions':
                    term.?matchExpressions.orValue([]).map(requirement, {
                      'key': dyn(requirement.?key.orValue('')),
                      'operator': dyn(requirement.?operator.orValue('')),
                      'values': dyn(requirement.?values.orValue([]).map(value, value))})})}}])) +
          (!oldObject.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).exists(term,
              term.?labelSelector.?matchExpressions[?0].?key.orValue('') == 'gpu-affinity.nri.io/tenant') ||
            object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).exists(term,
              term.?labelSelector.?matchExpressions[?0].?key.orValue('') == 'gpu-affinity.nri.io/tenant') ? [] :
            (object.spec.?affinity.?podAntiAffinity.hasValue() ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity', value: {}}]) +
            (size(object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([])) > 0 ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution', value: []}]) +
            [JSONPatch{op: 'add', path: '/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/-', value: {
              'topologyKey': dyn('kubernetes.io/hostname'),
              'namespaceSelector': dyn({}),
              'labelSelector': dyn({'matchExpressions': [
                {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('Exists')},
                {'key': dyn('gpu-affinity.nri.io/tenant'), 'operator': dyn('NotIn'), 'values': dyn([request.namespace])}]})}}])
---
# Source: gpu-affinity/templates/policy-mutate-pod-create.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpu-affinity-steer
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  policyName: gpu-affinity-steer
  matchResources:
    namespaceSelector: {}

---
# Source: gpu-affinity/templates/policy-mutate-pod-update.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpu-affinity-keep
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  policyName: gpu-affinity-keep
  matchResources:
    namespaceSelector: {}

---
# Source: gpu-affinity/templates/policy-restrict-agent.yaml
# Limits the writes of each agent to the node that its ServiceAccount token is bound to.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-affinity-own-node
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: is-agent-service-account
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:gpu-affinity'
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
# Source: gpu-affinity/templates/policy-validate-workloads.yaml
# Rejects GPU pods and pod templates that have an invalid GPU annotation or limit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-affinity-check
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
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
        variables.containers.exists(container,
          [container.?resources.?limits.orValue({})].exists(limits,
            limits[?'nvidia.com/vgpu-number'].orValue(limits[?'nvidia.com/vgpu-memory'].orValue('0') == '0'
              ? limits[?'nvidia.com/vgpu-cores'].orValue('0') : '1') != '0'))
    # annotations and containerLimits are empty for a pod without GPUs, so that every validation passes.
    - name: annotations
      expression: "variables.requestsGPUs ? variables.podTemplate.?metadata.?annotations.orValue({}) : {}"
    - name: containerLimits
      expression: >-
        variables.requestsGPUs ? variables.containers.map(container, container.?resources.?limits.orValue({})) : []
    - name: includeTypes
      expression: >-
        variables.annotations[?'nvidia.com/include-gpu-type'].orValue('').lowerAscii()
          .findAll(r'[a-z0-9][^,;|\n，；、]*', 257)
          .map(entry, entry.findAll('[a-z0-9]+'))
          .map(tokens, tokens.join(tokens.all(token,
            token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$')) ? ',' : '-'))
          .join(',').findAll('[^,]+')
    - name: includeUUIDs
      expression: >-
        variables.annotations[?'nvidia.com/include-gpu-uuid'].orValue('').lowerAscii()
          .findAll(r'(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*',
            257)
          .map(entry, 'gpu-' + entry.findAll('[a-z0-9]+').join('-'))
          .map(name, name.substring(name.lastIndexOf('gpu-') + 4))
    - name: excludeTypes
      expression: >-
        variables.annotations[?'nvidia.com/exclude-gpu-type'].orValue('').lowerAscii()
          .findAll(r'[a-z0-9][^,;|\n，；、]*', 257)
          .map(entry, entry.findAll('[a-z0-9]+'))
          .map(tokens, tokens.join(tokens.all(token,
            token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$')) ? ',' : '-'))
          .join(',').findAll('[^,]+')
    - name: excludeUUIDs
      expression: >-
        variables.annotations[?'nvidia.com/exclude-gpu-uuid'].orValue('').lowerAscii()
          .findAll(r'(gpu \d+:[^(\n]*\(uuid: )?(gpu[\W_]+)?[0-9a-f]{8}([\W_]+[0-9a-f]{4}){4}[a-z0-9]+|[a-z0-9][a-z0-9-]*',
            257)
          .map(entry, 'gpu-' + entry.findAll('[a-z0-9]+').join('-'))
          .map(name, name.substring(name.lastIndexOf('gpu-') + 4))
    - name: includeTypesInvalid
      expression: >-
        variables.includeTypes.filter(name, size(name) > 58 ||
          size(name.split('-').filter(token, token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$'))) > 1)
    - name: includeUUIDsInvalid
      expression: variables.includeUUIDs.filter(name, !name.matches('^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$'))
    - name: excludeTypesInvalid
      expression: >-
        variables.excludeTypes.filter(name, size(name) > 58 ||
          size(name.split('-').filter(token, token.matches('^(([abhklmpt]|g[bhpv])[0-9]+[a-z]*|v100[a-z]*|[0-9]{4}[a-z]?)$'))) > 1)
    - name: excludeUUIDsInvalid
      expression: variables.excludeUUIDs.filter(name, !name.matches('^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$'))
    - name: knownKeys
      expression: >-
        ["gpu-affinity.nri.io/isolation","gpu-affinity.nri.io/nic","nvidia.com/device-scheduler-policy","nvidia.com/device-topology-mode","nvidia.com/node-scheduler-policy","nvidia.com/include-gpu-type","nvidia.com/exclude-gpu-type","nvidia.com/include-gpu-uuid","nvidia.com/exclude-gpu-uuid"]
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
    - expression: >-
        variables.annotations[?'gpu-affinity.nri.io/isolation'].orValue('').trim().lowerAscii()
        in ["none","gpu","node",""]
      message: "annotation gpu-affinity.nri.io/isolation has an unknown value: use one of none, gpu, node"
      messageExpression: >-
        'annotation gpu-affinity.nri.io/isolation: unknown value "' + variables.annotations['gpu-affinity.nri.io/isolation'] +
        '": use one of none, gpu, node'
    - expression: >-
        variables.annotations[?'gpu-affinity.nri.io/nic'].orValue('').trim().lowerAscii()
        in ["none","near","near-strict",""]
      message: "annotation gpu-affinity.nri.io/nic has an unknown value: use one of none, near, near-strict"
      messageExpression: >-
        'annotation gpu-affinity.nri.io/nic: unknown value "' + variables.annotations['gpu-affinity.nri.io/nic'] +
        '": use one of none, near, near-strict'
    - expression: >-
        variables.annotations[?'nvidia.com/device-scheduler-policy'].orValue('').trim().lowerAscii()
        in ["binpack","spread",""]
      message: "annotation nvidia.com/device-scheduler-policy has an unknown value: use one of binpack, spread"
      messageExpression: >-
        'annotation nvidia.com/device-scheduler-policy: unknown value "' + variables.annotations['nvidia.com/device-scheduler-policy'] +
        '": use one of binpack, spread'
    - expression: >-
        variables.annotations[?'nvidia.com/device-topology-mode'].orValue('').trim().lowerAscii()
        in ["none","link","numa","link-strict","numa-strict",""]
      message: "annotation nvidia.com/device-topology-mode has an unknown value: use one of none, link, numa, link-strict, numa-strict"
      messageExpression: >-
        'annotation nvidia.com/device-topology-mode: unknown value "' + variables.annotations['nvidia.com/device-topology-mode'] +
        '": use one of none, link, numa, link-strict, numa-strict'
    - expression: >-
        variables.annotations[?'nvidia.com/node-scheduler-policy'].orValue('').trim().lowerAscii()
        in ["binpack","spread",""]
      message: "annotation nvidia.com/node-scheduler-policy has an unknown value: use one of binpack, spread"
      messageExpression: >-
        'annotation nvidia.com/node-scheduler-policy: unknown value "' + variables.annotations['nvidia.com/node-scheduler-policy'] +
        '": use one of binpack, spread'
    - expression: size(variables.includeTypes) <= 256
      message: "annotation nvidia.com/include-gpu-type: more than 256 entries: select nodes by label instead"
    - expression: size(variables.includeTypesInvalid) == 0
      messageExpression: >-
        'annotation nvidia.com/include-gpu-type: "' + variables.includeTypesInvalid[0].find('.{0,64}') +
        '" is not one GPU model: separate models with commas'
    - expression: size(variables.includeUUIDs) <= 256
      message: "annotation nvidia.com/include-gpu-uuid: more than 256 entries: select nodes by label instead"
    - expression: size(variables.includeUUIDsInvalid) == 0
      messageExpression: >-
        'annotation nvidia.com/include-gpu-uuid: "' + variables.includeUUIDsInvalid[0].find('.{0,64}') +
        '" is not a full GPU UUID: use the UUIDs that nvidia-smi -L prints'
    - expression: size(variables.excludeTypes) <= 256
      message: "annotation nvidia.com/exclude-gpu-type: more than 256 entries: select nodes by label instead"
    - expression: size(variables.excludeTypesInvalid) == 0
      messageExpression: >-
        'annotation nvidia.com/exclude-gpu-type: "' + variables.excludeTypesInvalid[0].find('.{0,64}') +
        '" is not one GPU model: separate models with commas'
    - expression: size(variables.excludeUUIDs) <= 256
      message: "annotation nvidia.com/exclude-gpu-uuid: more than 256 entries: select nodes by label instead"
    - expression: size(variables.excludeUUIDsInvalid) == 0
      messageExpression: >-
        'annotation nvidia.com/exclude-gpu-uuid: "' + variables.excludeUUIDsInvalid[0].find('.{0,64}') +
        '" is not a full GPU UUID: use the UUIDs that nvidia-smi -L prints'
    - expression: size(variables.misspelledKeys) == 0
      messageExpression: >-
        'unknown annotation ' + variables.misspelledKeys[0] + ': use one of gpu-affinity.nri.io/isolation, gpu-affinity.nri.io/nic, nvidia.com/device-scheduler-policy, nvidia.com/device-topology-mode, nvidia.com/node-scheduler-policy, nvidia.com/include-gpu-type, nvidia.com/exclude-gpu-type, nvidia.com/include-gpu-uuid, nvidia.com/exclude-gpu-uuid'
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/vgpu-number'].orValue('0')).isGreaterThan(quantity('64')))
      message: "nvidia.com/vgpu-number is a number of GPUs on one node: use at most 64"
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/vgpu-memory'].orValue('0')).isGreaterThan(quantity('1Mi')))
      message: "nvidia.com/vgpu-memory is a number of MiB, without a unit: for 10Gi, write 10240"
    - expression: >-
        variables.containerLimits.all(limits,
          !quantity(limits[?'nvidia.com/vgpu-cores'].orValue('0')).isGreaterThan(quantity('100')))
      message: "nvidia.com/vgpu-cores is a percentage of each GPU: use at most 100"
---
# Source: gpu-affinity/templates/policy-restrict-agent.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-affinity-own-node
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  policyName: gpu-affinity-own-node
  validationActions: [Deny]

---
# Source: gpu-affinity/templates/policy-validate-workloads.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-affinity-check
  labels:
    app.kubernetes.io/name: gpu-affinity
    app.kubernetes.io/instance: "gpu-affinity"
spec:
  policyName: gpu-affinity-check
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {}
