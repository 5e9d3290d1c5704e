{{- define "vgpu-extender.labels" -}}
app.kubernetes.io/name: vgpu-extender
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The names are fixed: the webhooks, the guards and the Lease depend on them. */}}
{{- define "vgpu-extender.metadata" -}}
name: vgpu-extender
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "vgpu-extender.labels" . | nindent 2 }}
{{- end }}

{{- define "vgpu-extender.queueing" -}}
{{ if dig "queueing" "enabled" true .Values.config }}true{{ end }}
{{- end }}

{{- define "vgpu-extender.dra" -}}
{{ if eq (.Values.config.mode | default "") "dra" }}true{{ end }}
{{- end }}
