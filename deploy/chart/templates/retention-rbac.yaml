{{- /* Only Kueue's afterDeactivatedByKueue has us delete jobs. The pattern skips a line that is a comment. */}}
{{- if and (include "vgpu-extender.queueing" .) (regexMatch "(?m)(^|\\\\n)[^#\n]*afterDeactivatedByKueue" .Values.kueueConfig) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vgpu-extender-retention
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
rules:
  {{- range (include "vgpu-extender.inputs" . | fromJson).rbac.retention }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vgpu-extender-retention
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vgpu-extender-retention}
subjects:
  - {kind: ServiceAccount, name: vgpu-extender, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
