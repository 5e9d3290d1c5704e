{{- /* Templates, and not crds/, so that upgrades change them. Deleting a CRD would delete its objects, so Helm
and Argo CD keep them. They name their release already, so that `kubectl replace` can take them over from Kueue's. */}}
{{- if and (dig "install" true (.Values.crds | default dict)) (include "vgpu-extender.queueing" .) }}
{{- range (include "vgpu-extender.pieces" (list . "generated/crds.yaml") | fromJson).crds }}
{{- $_ := set .metadata "labels" (include "vgpu-extender.labels" $ | fromYaml) }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "meta.helm.sh/release-name" $.Release.Name "meta.helm.sh/release-namespace" $.Release.Namespace) }}
{{- /* Kubernetes 1.30 drops this field, and Argo CD would keep putting it back. */}}
{{- if lt (semver $.Capabilities.KubeVersion.Version).Minor 31 }}
{{- range .spec.versions }}{{ $_ := unset . "selectableFields" }}{{ end }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
