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

{{/* As JSON, the vendors: the built-in ones, changed by HAMi's file and then by ours, and those that ours adds. */}}
{{- define "vgpu-extender.vendors" -}}
{{- $defaults := .Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $hami := include "vgpu-extender.peerFile" (list . "hamiConfig" "device-config.yaml") | fromJson }}
{{- $own := .Values.config.vendors | default dict }}
{{- $vendors := list }}
{{- range $name := keys $defaults.vendors $own | uniq }}
  {{- $vendor := get $defaults.vendors $name | default dict }}
  {{- $fromHami := dict }}
  {{- if $vendor }}
    {{- $fromHami = omit (get $hami $name | default dict) "toAllocateAnnotation" "allocatedAnnotation" }}
  {{- end }}
  {{- /* The release of HAMi that renamed Hygon's resources renamed its annotations too. */}}
  {{- if and (eq $name "hygon") (hasSuffix "/hcunum" (toString $fromHami.resourceCountName)) }}
    {{- $vendor = toJson $vendor | replace "dcu" "hcu" | fromJson }}
  {{- end }}
  {{- range list $fromHami (get $own $name | default dict) }}
    {{- range $key, $value := . }}
      {{- if not (kindIs "invalid" $value) }}{{ $_ := set $vendor $key $value }}{{ end }}
    {{- end }}
  {{- end }}
  {{- range $defaults.requiredVendorKeys }}
    {{- if not (get $vendor .) }}{{ fail (printf "the vendor %s needs %s" $name .) }}{{ end }}
  {{- end }}
  {{- $vendors = append $vendors $vendor }}
{{- end }}
{{- toJson $vendors }}
{{- end }}

{{/* Given the root, switches and lists: adds what follows from the vendors. */}}
{{- define "vgpu-extender.addDeviceInputs" -}}
{{- $defaults := .root.Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $resources := list }}
{{- $consumed := list }}
{{- $fixed := $defaults.fixedAnnotations }}
{{- $everyPod := .root.Values.config.routeCpuPods }}
{{- range include "vgpu-extender.vendors" .root | fromJsonArray }}
  {{- $resources = concat $resources (list .resourceCountName .resourceMemoryName .resourceMemoryPercentageName .resourceCoreName .resourcePriorityName) }}
  {{- $consumed = append $consumed .toAllocateAnnotation }}
  {{- $fixed = append $fixed .allocatedAnnotation }}
  {{- $everyPod = or $everyPod (include "vgpu-extender.isTrue" .overwriteEnv) (has .gpuCorePolicy (list "force" "disable")) }}
{{- end }}
{{- $unsupported := $defaults.otherVendorsResources }}
{{- range $resources }}{{ $unsupported = without $unsupported . }}{{ end }}
{{- range $consumed }}{{ $fixed = without $fixed . }}{{ end }}
{{- $_ := set .switches "dra" (include "vgpu-extender.dra" .root) }}
{{- $_ = set .switches "everyPod" $everyPod }}
{{- $_ = set .lists "resources" (compact $resources | uniq | sortAlpha) }}
{{- $_ = set .lists "unsupportedResources" $unsupported }}
{{- $_ = set .lists "consumedAnnotations" (uniq $consumed | sortAlpha) }}
{{- $_ = set .lists "fixedAnnotations" (uniq $fixed | sortAlpha) }}
{{- end }}

{{/* The same for the pool and the scheduler's profiles. */}}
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
