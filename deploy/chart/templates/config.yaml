{{- $scheduler := include "vgpu-extender.scheduler" . | fromJson }}
{{- $address := printf "127.0.0.1:%s" (include "vgpu-extender.ports" . | fromJson).extender }}
{{- range $scheduler.extenders }}{{ $_ := set . "urlPrefix" (replace "127.0.0.1:8080" $address .urlPrefix) }}{{ end }}
{{- $_ := set $scheduler "leaderElection" (dict "leaderElect" true "resourceName" "vgpu-extender" "resourceNamespace" .Release.Namespace "leaseDuration" "10s" "renewDeadline" "7s" "retryPeriod" "1s") -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
  scheduler.yaml: | {{- toYaml $scheduler | nindent 4 }}
  {{- with .Values.hamiConfig }}
  device-config.yaml: {{ toJson . }}
  {{- end }}
  {{- with .Values.kueueConfig }}
  controller_manager_config.yaml: {{ toJson . }}
  {{- end }}
