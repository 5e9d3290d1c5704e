apiVersion: v1
kind: ServiceAccount
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vgpu-extender
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [vgpu-extender]
    verbs: [get, list, watch, patch]
  # A kubelet's events tell the node lock that it is past a deleted pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # To see whether HAMi's scheduler or Kueue is active.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hami-scheduler, c1f6bfd2.kueue.x-k8s.io]
    verbs: [list, watch]
  {{- if or .Values.config.podPreemption (.Values.config.consolidation).enabled }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
  {{- if include "vgpu-extender.queueing" . }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [limitranges, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csistoragecapacities, storageclasses], verbs: [list, watch]}
  # To see a pod as it will be created. An admission policy allows us only dry runs.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  # Some clusters ask this of whoever makes a Workload block its owner's deletion.
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  # To record an event on a Deployment whose replica waits.
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  # The kinds of job. One whose CRD is missing is taken up when that appears.
  {{- range (include "vgpu-extender.inputs" . | fromJson).rbac.own }}
  - {{ toJson . }}
  {{- end }}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses, workloads]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, provisioningrequestconfigs, topologies]
    verbs: [get, list, watch]
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks, clusterqueues, resourceflavors, topologies], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, update, patch, delete]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues/status, cohorts/status, localqueues/status, workloads/status]
    verbs: [update]
  # To answer the checks that ask an autoscaler for nodes. A Workload owns its requests, and they their templates.
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status], verbs: [update, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, update, patch, delete]}
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/finalizers], verbs: [update]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusterqueues.kueue.x-k8s.io, localqueues.kueue.x-k8s.io]
    verbs: [get, patch]
  {{- end }}
  {{- if include "vgpu-extender.dra" . }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
  {{- if not (include "vgpu-extender.queueing" .) }}
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit a creation by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [vgpu-extender-webhook], verbs: [get, list, watch, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vgpu-extender], verbs: [get, update]}
  {{- if (.Values.config.consolidation).enabled }}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vgpu-extender-moves], verbs: [get, update]}
  {{- end }}
---
# The node lock reads a node's Lease to see that its kubelet is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vgpu-extender-node-leases
  namespace: kube-node-lease
  labels: {{- include "vgpu-extender.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- /* The containers of a pod share its account, so that needs a stock scheduler's roles too. */}}
{{- range list
  (list "ClusterRole" "vgpu-extender" "")
  (list "ClusterRole" "system:kube-scheduler" "")
  (list "ClusterRole" "system:volume-scheduler" "")
  (list "Role" "vgpu-extender" .Release.Namespace)
  (list "Role" "vgpu-extender-node-leases" "kube-node-lease")
  (list "Role" "extension-apiserver-authentication-reader" "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
metadata:
  name: {{ list "vgpu-extender" (index . 1 | trimPrefix "system:" | trimPrefix "vgpu-extender-") | uniq | join "-" }}
  {{- with last . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "vgpu-extender.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ first . }}, name: {{ index . 1 | quote }}}
subjects:
  - {kind: ServiceAccount, name: vgpu-extender, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
