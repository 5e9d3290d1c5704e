{{- if include "vgpu-extender.queueing" . }}
{{- $tenant := .Files.Get "generated/tenant-role.yaml" | fromYaml }}
{{- $_ := merge $tenant.metadata.labels (include "vgpu-extender.labels" . | fromYaml) }}
{{ toYaml $tenant }}
---
{{- end }}
# Bound to nobody. With it `status`, `explain`, `fits`, `moves` and `dashboard` see the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vgpu-extender-inspector
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events, limitranges, namespaces, nodes, pods, resourcequotas], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vgpu-extender], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [vgpu-extender]
    verbs: [get]
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- range (include "vgpu-extender.inputs" . | fromJson).lists.customCreations }}
  - {{ dict "apiGroups" .apiGroups "resources" .resources "verbs" (list "get") | toJson }}
  {{- end }}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csistoragecapacities, storageclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloads]
    verbs: [get, list, watch]
