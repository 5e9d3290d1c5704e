{{/* What the values mean for the manifests. extender/manifests/inputs.py does the same in Python. */}}

{{/* HAMi's or Kueue's file as JSON, given the root, the value's name and the file's key in a ConfigMap. */}}
{{- define "vgpu-extender.peerFile" -}}
{{- $name := index . 1 }}
{{- $file := get (first .).Values $name | fromYaml }}
{{- if eq (toString $file.kind) "ConfigMap" }}
  {{- $text := get ($file.data | default dict) (last .) }}
  {{- if not $text }}{{ fail (printf "%s is a ConfigMap without the key %s" $name (last .)) }}{{ end }}
  {{- $file = fromYaml $text }}
{{- end }}
{{- with $file.Error }}{{ fail (printf "%s is not valid YAML: %s" $name .) }}{{ end }}
{{- toJson $file }}
{{- end }}

{{/* "true" for each way in which HAMi's or Kueue's file can say so, also in quotes. */}}
{{- define "vgpu-extender.isTrue" -}}
{{ if has (toString . | lower) (list "true" "t" "yes" "y" "on" "1") }}true{{ end }}
{{- end }}

{{/* Given the root, switches and lists: adds what follows from the vendors. */}}
{{- define "vgpu-extender.addDeviceInputs" -}}
{{- $defaults := .root.Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $vendors := include "vgpu-extender.vendors" .root | fromJsonArray }}
{{- $everyPod := .root.Values.config.routeCpuPods }}
{{- range $vendors }}
  {{- $everyPod = or $everyPod (include "vgpu-extender.isTrue" .overwriteEnv) (has .gpuCorePolicy (list "force" "disable")) }}
  {{- if .isFurther }}{{ $_ := set $.switches "furtherVendors" true }}{{ end }}
{{- end }}
{{- $_ := set .switches "dra" (include "vgpu-extender.dra" .root) }}
{{- $_ = set .switches "everyPod" $everyPod }}
{{- $given := dict "root" .root "defaults" $defaults "vendors" $vendors }}
{{- range list "vgpu-extender.resourceLists" "vgpu-extender.annotationLists" }}
  {{- range $name, $items := include . $given | fromJson }}
    {{- $_ = set $.lists $name (compact $items | uniq | sortAlpha) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Given the root, the defaults and the vendors: as JSON, the lists of resources, not yet sorted. */}}
{{- define "vgpu-extender.resourceLists" -}}
{{- $routeWholeCards := .root.Values.config.routeWholeCards | default list }}
{{- $resources := list }}
{{- $counts := list }}
{{- $unrouted := list }}
{{- $routable := list }}
{{- range .vendors }}
  {{- $resources = concat $resources (include "vgpu-extender.resourcesOf" . | fromJsonArray) }}
  {{- $counts = append $counts .resourceCountName }}
  {{- if and .isUnrouted (not (has .resourceCountName $routeWholeCards)) }}
    {{- $unrouted = append $unrouted .resourceCountName }}
    {{- if not .pluginChoosesCards }}{{ $routable = append $routable .resourceCountName }}{{ end }}
  {{- end }}
{{- end }}
{{- range $routeWholeCards }}
  {{- if not (has . $counts) }}{{ fail (printf "config.routeWholeCards: %s is not one of %s" . (join ", " $counts)) }}{{ end }}
{{- end }}
{{- $unsupported := .defaults.otherVendorsResources }}
{{- range $resources }}{{ $unsupported = without $unsupported . }}{{ end }}
{{- $routed := $resources }}
{{- range $unrouted }}{{ $routed = without $routed . }}{{ end }}
{{- $lists := dict "resources" $resources "unsupportedResources" $unsupported "routedResources" $routed }}
{{- $_ := set $lists "resourcesIfNamed" (concat $unrouted $unsupported | default list) }}
{{- set $lists "routableResources" $routable | toJson }}
{{- end }}

{{/* The same for the lists of annotations. */}}
{{- define "vgpu-extender.annotationLists" -}}
{{- $fixed := .defaults.fixedAnnotations }}
{{- $reported := .defaults.reportedAnnotations }}
{{- $consumed := list }}
{{- $further := list }}
{{- $furtherFixed := list }}
{{- $furtherConsumed := list }}
{{- range .vendors }}
  {{- $handover := .handoverAnnotations | default list }}
  {{- if .isFurther }}
    {{- $further = concat $further $handover (list .allocatedAnnotation .toAllocateAnnotation) }}
    {{- if .consumesAllocated }}
      {{- $furtherConsumed = append $furtherConsumed .allocatedAnnotation }}
    {{- else }}
      {{- $furtherFixed = append $furtherFixed .allocatedAnnotation }}
    {{- end }}
    {{- $furtherConsumed = append $furtherConsumed .toAllocateAnnotation }}
  {{- else }}
    {{- $reported = concat $reported $handover }}
    {{- $fixed = append $fixed .allocatedAnnotation }}
    {{- $consumed = append $consumed .toAllocateAnnotation }}
  {{- end }}
{{- end }}
{{- range concat $consumed $reported }}{{ $fixed = without $fixed . }}{{ end }}
{{- $lists := dict "fixedAnnotations" $fixed "consumedAnnotations" $consumed "reportedAnnotations" $reported }}
{{- $_ := set $lists "furtherAnnotations" $further }}
{{- $_ = set $lists "furtherFixedAnnotations" $furtherFixed }}
{{- set $lists "furtherConsumedAnnotations" $furtherConsumed | toJson }}
{{- end }}

{{/* Given the root, switches and lists: adds what follows from the pool and the scheduler's profiles. */}}
{{- define "vgpu-extender.addPoolInputs" -}}
{{- $defaults := .root.Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $pool := .root.Values.config.pool | default dict }}
{{- if and $pool .switches.dra }}{{ fail "config.pool shares a cluster with HAMi's scheduler, so not in mode dra" }}{{ end }}
{{- $name := .root.Values.config.schedulerName | default $defaults.hamiProfile }}
{{- $profiles := list $name $defaults.poolProfile | uniq }}
{{- $names := $profiles }}
{{- if $pool }}
  {{- $profiles = list (ternary $defaults.poolProfile $name (eq $name $defaults.hamiProfile)) }}
  {{- $names = append $profiles $defaults.hamiProfile }}
{{- end }}
{{- $_ := set .switches "pool" $pool }}
{{- $_ = set .lists "profiles" $profiles }}
{{- $_ = set .lists "schedulerNames" $names }}
{{- $_ = set .lists "poolNamespaces" ($pool.namespaces | default list | uniq | sortAlpha) }}
{{- end }}

{{/* The same for the namespaces in which work is queued, and the accounts that the guards trust. */}}
{{- define "vgpu-extender.addNamespaceInputs" -}}
{{- $own := .root.Release.Namespace }}
{{- $system := list "kube-system" $own | uniq | sortAlpha }}
{{- $selector := .kueue.managedJobsNamespaceSelector | default dict }}
{{- $terms := list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $system) }}
{{- with .lists.poolNamespaces }}
  {{- $terms = append $terms (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .) }}
{{- end }}
{{- range $key, $value := $selector.matchLabels }}
  {{- $terms = append $terms (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- range $selector.matchExpressions }}
  {{- $terms = append $terms (ternary (omit . "values") . (empty .values)) }}
{{- end }}
{{- $sortable := list }}
{{- range $terms }}{{ $sortable = append $sortable (toJson .) }}{{ end }}
{{- $users := list }}
{{- range append (.root.Values.config.trustedServiceAccounts | default list) (printf "%s/vgpu-extender" $own) }}
  {{- $users = append $users (printf "system:serviceaccount:%s" (replace "/" ":" .)) }}
{{- end }}
{{- $_ := set .lists "systemNamespaces" $system }}
{{- $_ = set .lists "queuedNamespaces" (sortAlpha $sortable | join "," | printf "[%s]" | fromJsonArray) }}
{{- $_ = set .lists "trustedUsers" (uniq $users | sortAlpha) }}
{{- end }}

{{/* As JSON: `switches`, of which those with an empty value are off; `lists`; and the kinds' rules in `rbac`. */}}
{{- define "vgpu-extender.inputs" -}}
{{- $kueue := include "vgpu-extender.peerFile" (list . "kueueConfig" "controller_manager_config.yaml") | fromJson }}
{{- if and .Values.kueueConfig (ne (toString $kueue.kind) "Configuration") }}
  {{- fail "kueueConfig is neither Kueue's Configuration nor the ConfigMap that holds it" }}
{{- end }}
{{- $inputs := dict "root" . "kueue" $kueue "switches" dict "lists" dict "rbac" dict }}
{{- include "vgpu-extender.addDeviceInputs" $inputs }}
{{- include "vgpu-extender.addPoolInputs" $inputs }}
{{- include "vgpu-extender.addKindInputs" $inputs }}
{{- include "vgpu-extender.addNamespaceInputs" $inputs }}
{{- pick $inputs "switches" "lists" "rbac" | toJson }}
{{- end }}
