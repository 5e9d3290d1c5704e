{{- if include "vgpu-extender.queueing" . }}
# Whoever may view or edit a namespace may read its queues and Workloads. Writing them would get round quotas.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vgpu-extender-tenant
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [get, list, watch]}
---
{{- end }}
# Bound to nobody. It is what `status`, `moves` and the full `explain` need.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vgpu-extender-inspector
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events, limitranges, namespaces, nodes, pods, resourcequotas], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vgpu-extender], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [vgpu-extender]
    verbs: [get]
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- range (include "vgpu-extender.inputs" . | fromJson).lists.customCreations }}
  - {{ dict "apiGroups" .apiGroups "resources" .resources "verbs" (list "get") | toJson }}
  {{- end }}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csistoragecapacities, storageclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloads]
    verbs: [get, list]
