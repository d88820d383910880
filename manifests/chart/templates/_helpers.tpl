{{- define "gpu-affinity.labels" -}}
app.kubernetes.io/name: gpu-affinity
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
parseEnum trims and lower-cases a chart value, and fails unless the result is an allowed value.
It maps false to "off", because YAML parses an unquoted off as a boolean.
Arguments: (list valueName value allowedValue...).
*/}}
{{- define "gpu-affinity.parseEnum" -}}
{{- $valueName := first . }}
{{- $value := index . 1 | toString | trim | lower | replace "false" "off" }}
{{- $allowedValues := slice . 2 }}
{{- if not (has $value $allowedValues) }}
{{- fail (printf "invalid value %q for %s: use one of %s" $value $valueName (join ", " $allowedValues)) }}
{{- end }}
{{- $value }}
{{- end }}

{{- define "gpu-affinity.apiMode" -}}
{{ include "gpu-affinity.parseEnum" (list "api" .Values.api "resources" "dra") }}
{{- end }}

{{- define "gpu-affinity.sharingMode" -}}
{{ include "gpu-affinity.parseEnum" (list "sharing" .Values.sharing "off" "trusted" "enforced") }}
{{- end }}

{{/* quoteLiteral quotes a container argument or env value, and escapes $ so that kubelet does not expand $(NAME). */}}
{{- define "gpu-affinity.quoteLiteral" }}{{ toString . | replace "$" "$$" | toJson }}{{ end }}

{{/*
mutatingPolicyAPIVersion is the apiVersion in which the cluster serves MutatingAdmissionPolicy.
It is empty if admission.waive is set, or if api is dra and the cluster does not serve that kind.
*/}}
{{- define "gpu-affinity.mutatingPolicyAPIVersion" -}}
{{- if .Values.admission.waive }}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else if eq (include "gpu-affinity.apiMode" .) "resources" }}
{{- fail "This cluster does not serve MutatingAdmissionPolicy, without which a GPU container can start with no GPU. On 1.34 and 1.35, start the API server with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true. Or set api=dra, or accept the risk with admission.waive=true. For helm template, pass --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy." }}
{{- end }}
{{- end }}

{{/*
policyBinding binds an admission policy to the namespaces that match admission.namespaceSelector.
Arguments: (list $ apiVersion policyType policyName), where policyType is Mutating or Validating.
*/}}
{{- define "gpu-affinity.policyBinding" -}}
{{- $root := first . }}
{{- $policyType := index . 2 }}
{{- $policyName := index . 3 -}}
apiVersion: {{ index . 1 }}
kind: {{ $policyType }}AdmissionPolicyBinding
metadata:
  name: {{ $policyName }}
  labels: {{- include "gpu-affinity.labels" $root | nindent 4 }}
spec:
  policyName: {{ $policyName }}
  {{- if eq $policyType "Validating" }}
  validationActions: [Deny]
  {{- end }}
  matchResources:
    namespaceSelector: {{ toJson $root.Values.admission.namespaceSelector }}
{{- end }}
