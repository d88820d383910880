apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-affinity
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpu-affinity.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-affinity
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "gpu-affinity.labels" . | nindent 8 }}
      annotations:
        # The agent tries to create the container validator-check, which requires an NRI plugin that does not exist.
        # containerd rejects it only if the NRI default validator is enabled.
        required-plugins.noderesource.dev/container.validator-check: '["validator-check-absent"]'
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.port | quote }}
    spec:
      serviceAccountName: gpu-affinity
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector:
        kubernetes.io/os: linux
        {{- range $key, $value := omit .Values.nodeSelector "kubernetes.io/os" }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: agent
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --api={{ include "gpu-affinity.apiMode" . }}
            - --sharing={{ include "gpu-affinity.sharingMode" . }}
            - {{ include "gpu-affinity.quoteLiteral" (print "--sharing-nodes=" .Values.sharingNodes) }}
            - --serve-nvidia-gpu={{ .Values.serveNvidiaGPU }}
            - --pin-cpus={{ .Values.pinCPUs }}
            - {{ include "gpu-affinity.quoteLiteral" (print "--reserved-cpus=" (toString .Values.reservedCPUs)) }}
            - {{ include "gpu-affinity.quoteLiteral" (print "--nics=" (join "," .Values.nics)) }}
            - {{ include "gpu-affinity.quoteLiteral" (print "--monitoring-namespaces=" (join "," .Values.monitoringNamespaces | nospace)) }}
            - --feature-gates=GPUTopology={{ .Values.featureGates.GPUTopology }}
            {{- /* `helm upgrade --reuse-values` from release 0.1.0 does not set logLevel. */}}
            {{- $logLevel := .Values.logLevel | default "info" | lower | replace "warning" "warn" }}
            {{- /* The default is omitted, so that the chart also works with the image of release 0.1.0. */}}
            {{- if ne (trim $logLevel) "info" }}
            - --log-level={{ include "gpu-affinity.parseEnum" (list "logLevel" $logLevel "error" "warn" "info" "debug" "trace") }}
            {{- end }}
          # These options are environment variables so that `gpu-affinity doctor` inherits them through `kubectl exec`.
          env:
            - name: GPU_AFFINITY_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: GPU_AFFINITY_LISTEN, value: ":{{ .Values.port }}"}
            - {name: GPU_AFFINITY_HOST_ROOT, value: /host}
            {{- $hostPaths := dict
              "DRIVER_ROOT" .Values.driverRoot
              "HOOK_PATH" .Values.hookPath
              "KUBELET_DIR" .Values.kubeletDir
              "CONTAINERD_SOCKET" .Values.containerdSocket
              "NRI_SOCKET" .Values.nriSocket }}
            {{- range $name, $path := $hostPaths }}
            {{- /* On most hosts /var/run is an absolute symlink to /run, which would resolve outside /host. */}}
            - {name: GPU_AFFINITY_{{ $name }}, value: {{ include "gpu-affinity.quoteLiteral" (regexReplaceAll "^/var/run/" $path "/run/") }}}
            {{- end }}
            {{- with .Values.machine }}
            - {name: GPU_AFFINITY_MACHINE, value: {{ include "gpu-affinity.quoteLiteral" (regexReplaceAll "^/" . "/host/") }}}
            {{- end }}
            # The Go runtime allocates memory per GOMAXPROCS. The default would double the agent's memory use on a DGX.
            - {name: GOMAXPROCS, value: "2"}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            # NVML must open every GPU device node. An NRI plugin can already modify every container on the node.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: kubelet, mountPath: {{ quote .Values.kubeletDir }}, mountPropagation: HostToContainer}
            - {name: cdi, mountPath: /run/cdi}
            - {name: state, mountPath: /run/gpu-affinity}
            {{- if eq (include "gpu-affinity.sharingMode" .) "enforced" }}
            - {name: hook, mountPath: /var/lib/gpu-affinity}
            {{- end }}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote .Values.kubeletDir }}, type: Directory}}
        - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /run/gpu-affinity, type: DirectoryOrCreate}}
        {{- if eq (include "gpu-affinity.sharingMode" .) "enforced" }}
        - {name: hook, hostPath: {path: /var/lib/gpu-affinity, type: DirectoryOrCreate}}
        {{- end }}
