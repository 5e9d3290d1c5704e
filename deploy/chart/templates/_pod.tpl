{{/* The pod's four ports, as JSON. */}}
{{- define "vgpu-extender.ports" -}}
{{- $ports := dict "webhook" 9443 "metrics" 9395 "extender" 8080 "kubeScheduler" 10259 }}
{{- $taken := dict }}
{{- if .Values.hostNetwork }}
  {{- $ports = merge (dict "extender" 9396 "kubeScheduler" 9397) $ports }}
  {{- $taken = dict
    "2379" "etcd" "2380" "etcd" "2381" "etcd" "6443" "kube-apiserver" "10248" "the kubelet" "10249" "kube-proxy"
    "10250" "the kubelet" "10256" "kube-proxy" "10257" "kube-controller-manager" "10259" "the cluster's kube-scheduler" }}
{{- end }}
{{- range $name, $default := $ports }}
  {{- $port := get ($.Values.ports | default dict) $name | default $default | int | toString }}
  {{- with get $taken $port }}{{ fail (printf "ports.%s: %s is used by %s" $name $port .) }}{{ end }}
  {{- $_ := set $taken $port (printf "ports.%s" $name) }}
  {{- $_ := set $ports $name $port }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* Given the root and the name of a value: that security context as JSON, without the fields set to null. */}}
{{- define "vgpu-extender.securityContext" -}}
{{- $root := first . }}
{{- $context := dict }}
{{- /* After `helm upgrade --reuse-values`, the defaults are those of a chart that may have had none of these. */}}
{{- if not (and (hasKey $root.Values "crds") (hasKey $root.Values "hostNetwork") (hasKey $root.Values "ports")) }}
  {{- $context = get ($root.Files.Get "generated/defaults.yaml" | fromYaml) (last .) }}
{{- end }}
{{- range $field, $value := get $root.Values (last .) | default dict }}
  {{- $_ := set $context $field $value }}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $context $field }}{{ end }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/* Providers add a suffix to the version that the image's tags lack, and Argo CD leaves out the patch. */}}
{{- define "vgpu-extender.kubeSchedulerTag" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version }}
{{- .Values.kubeScheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) }}
{{- end }}

{{/* kube-scheduler has /readyz from 1.31 on. A tag that is no version is taken to match the cluster. */}}
{{- define "vgpu-extender.kubeSchedulerReadyPath" -}}
{{- $version := regexFind `^v?1\.\d+` (include "vgpu-extender.kubeSchedulerTag" .) | default .Capabilities.KubeVersion.Version }}
{{- if lt (semver $version).Minor 31 }}/healthz{{ else }}/readyz{{ end }}
{{- end }}
