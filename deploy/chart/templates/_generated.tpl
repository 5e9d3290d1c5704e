{{/* What `vgpu-extender manifests` prints for this configuration, from the files that generate.py writes. */}}

{{/* HAMi's or Kueue's file as JSON, given the value's name, its text and its key in a ConfigMap. */}}
{{- define "vgpu-extender.peerFile" -}}
{{- $file := fromYaml .text }}
{{- if eq ($file.kind | default "") "ConfigMap" }}{{ $file = dig "data" .key "" $file | fromYaml }}{{ end }}
{{- with $file.Error }}{{ fail (printf "%s is not valid YAML: %s" $.name .) }}{{ end }}
{{- toJson $file }}
{{- end }}

{{/* As JSON: the variant, the resource names, and the settings that neither can express. */}}
{{- define "vgpu-extender.settings" -}}
{{- $config := .Values.config }}
{{- $defaults := .Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $hami := include "vgpu-extender.peerFile" (dict "name" "hamiConfig" "text" .Values.hamiConfig "key" "device-config.yaml") | fromJson }}
{{- $kueue := include "vgpu-extender.peerFile" (dict "name" "kueueConfig" "text" .Values.kueueConfig "key" "controller_manager_config.yaml") | fromJson }}
{{- $own := $config.vendors | default dict }}
{{- $everyPod := $config.routeCpuPods }}
{{- $resources := list }}
{{- $beyond := list }}
{{- range $name, $section := $own }}
  {{- range $key, $_ := $section }}
    {{- if or (not (hasKey $defaults.vendors $name)) (hasSuffix "Annotation" $key) }}
      {{- $beyond = append $beyond (printf "vendors.%s.%s" $name $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $standard := $defaults.vendors }}
  {{- $vendor := deepCopy $standard }}
  {{- range list (get $hami $name) (get $own $name) }}
    {{- range $key, $value := . | default dict }}
      {{- if not (kindIs "invalid" $value) }}{{ $_ := set $vendor $key $value }}{{ end }}
    {{- end }}
  {{- end }}
  {{- $resources = concat $resources (values (pick $vendor "resourceCountName" "resourceMemoryName" "resourceCoreName" "resourceMemoryPercentageName" "resourcePriorityName")) }}
  {{- $everyPod = or $everyPod $vendor.overwriteEnv (has ($vendor.gpuCorePolicy | default "") (list "force" "disable")) }}
  {{- if or (has $vendor.resourceCountName $defaults.unsupportedResources) (and (eq $name "hygon") (ne $vendor.resourceCountName $standard.resourceCountName)) }}
    {{- $beyond = append $beyond (printf "%s.resourceCountName" $name) }}
  {{- end }}
{{- end }}
{{- $variant := list "with" }}
{{- if include "vgpu-extender.queueing" . }}
  {{- $variant = append $variant "queueing" }}
  {{- $frameworks := ($kueue.integrations | default dict).frameworks | default $defaults.frameworks }}
  {{- range $defaults.frameworks }}
    {{- if not (has . $frameworks) }}{{ $beyond = append $beyond "integrations.frameworks" }}{{ end }}
  {{- end }}
  {{- range list "manageJobsWithoutQueueName" "managedJobsNamespaceSelector" }}
    {{- if get $kueue . }}{{ $beyond = append $beyond . }}{{ end }}
  {{- end }}
{{- end }}
{{- if include "vgpu-extender.dra" . }}{{ $variant = append $variant "dra" }}{{ end }}
{{- if $everyPod }}{{ $variant = append $variant "everyPod" }}{{ end }}
{{- if dig "queueing" "requireQueueName" false $config }}{{ $variant = append $variant "requireQueueName" }}{{ end }}
{{- $given := compact (values .Values.manifests) }}
{{- if and (or $beyond $given) (ne (len $given) 2) }}
  {{- fail (printf "the chart cannot work out the manifests for %s: give it both, with --set-file manifests.cluster=FILE,manifests.scheduler=FILE, from `vgpu-extender manifests cluster --namespace %s` and `vgpu-extender manifests scheduler` run on the same configuration" (uniq $beyond | join ", " | default "one value of `manifests`") .Release.Namespace) }}
{{- end }}
{{- toJson (dict "variant" (join " " $variant) "resources" (compact $resources | uniq | sortAlpha) "schedulerName" ($config.schedulerName | default $defaults.schedulerName)) }}
{{- end }}

{{/* A list of strings as CEL has it, escaped for a place inside a JSON string. */}}
{{- define "vgpu-extender.celList" -}}
{{ printf "[\"%s\"]" (join "\", \"" .) | replace "\"" "\\\"" }}
{{- end }}

{{/* Given the root and generated content: that content as JSON, with its placeholders filled in. */}}
{{- define "vgpu-extender.filled" -}}
{{- $root := first . }}
{{- $namespace := $root.Release.Namespace }}
{{- $settings := include "vgpu-extender.settings" $root | fromJson }}
{{- $users := list }}
{{- range append ($root.Values.config.trustedServiceAccounts | default list) (printf "%s/vgpu-extender" $namespace) | uniq | sortAlpha }}
  {{- $users = append $users (printf "system:serviceaccount:%s" (replace "/" ":" .)) }}
{{- end }}
{{- $client := dict "service" (dict "namespace" $namespace "name" "vgpu-extender" "path" "${1}" "port" 443) }}
{{- with $root.Values.webhookUrl }}{{ $client = dict "url" (printf "%s${1}" (trimSuffix "/" .)) }}{{ end }}
{{- regexReplaceAll "\"@clientConfig ([^@]*)@\"" (toJson (last .)) (toJson $client)
  | replace "\"@systemNamespaces@\"" (list "kube-system" $namespace | uniq | sortAlpha | toJson)
  | replace "@resources@" (include "vgpu-extender.celList" $settings.resources)
  | replace "@trusted@" (include "vgpu-extender.celList" $users)
  | replace "@schedulerName@" $settings.schedulerName
  | replace "@namespace@" $namespace }}
{{- end }}

{{/* As JSON: `cluster`, without the CRDs, and `scheduler`. */}}
{{- define "vgpu-extender.manifests" -}}
{{- $settings := include "vgpu-extender.settings" . | fromJson }}
{{- if .Values.manifests.cluster }}
  {{- $objects := list }}
  {{- range regexSplit "(?m)^---$" .Values.manifests.cluster -1 }}
    {{- $object := fromYaml . }}
    {{- if not $object.kind }}{{ fail "manifests.cluster is not the output of `vgpu-extender manifests cluster`" }}{{ end }}
    {{- if ne $object.kind "CustomResourceDefinition" }}{{ $objects = append $objects $object }}{{ end }}
  {{- end }}
  {{- $scheduler := fromYaml .Values.manifests.scheduler }}
  {{- if not $scheduler.extenders }}{{ fail "manifests.scheduler is not the output of `vgpu-extender manifests scheduler`" }}{{ end }}
  {{- toJson (dict "cluster" $objects "scheduler" $scheduler) }}
{{- else }}
  {{- $variant := get (.Files.Get "generated/variants.yaml" | fromYaml) $settings.variant }}
  {{- $managed := list }}
  {{- range $settings.resources }}{{ $managed = append $managed (dict "name" . "ignoredByScheduler" true) }}{{ end }}
  {{- $extender := first $variant.scheduler.extenders }}
  {{- $_ := set $extender "managedResources" (concat $managed $extender.managedResources) }}
  {{- include "vgpu-extender.filled" (list . $variant) }}
{{- end }}
{{- end }}
