{{- /* Webhooks and admission policies. The extender writes the CA bundle into them. */}}
{{- range include "vgpu-extender.admission" . | fromJsonArray }}
{{- $_ := set .metadata "labels" (merge (include "vgpu-extender.labels" $ | fromYaml) (.metadata.labels | default dict)) }}
---
{{ toYaml . }}
{{- end }}
