{{- /* Without a cluster, `lookup` finds nothing and the value alone decides. */}}
{{- $early := .Values.publishNotReadyAddresses }}
{{- range list "clusterqueues" "localqueues" }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (printf "%s.kueue.x-k8s.io" .) }}
{{- $early = or $early (has "v1beta1" (dig "status" "storedVersions" list $crd)) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
spec:
  selector: {app.kubernetes.io/name: vgpu-extender}
  {{- if $early }}
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9395, targetPort: metrics}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: vgpu-extender}
  podMetricsEndpoints:
    # HAMi's metrics have labels of their own named namespace and pod.
    - port: metrics
      honorLabels: true
      # The port is the extender's, though kube-scheduler's container declares it.
      relabelings:
        - {action: replace, targetLabel: container, replacement: extender}
{{- end }}
