{{/* What `vgpu-extender manifests` prints for these values, from the files that generate.py writes. */}}

{{/* Given the root and a generated file: as JSON, the items of each section whose switches match, filled in. */}}
{{- define "vgpu-extender.pieces" -}}
{{- $root := first . }}
{{- $inputs := include "vgpu-extender.inputs" $root | fromJson }}
{{- $chosen := dict }}
{{- range $section, $variants := $root.Files.Get (last .) | fromYaml }}
  {{- $items := list }}
  {{- range $variants }}
    {{- $applies := true }}
    {{- range $switch, $position := .when }}
      {{- if eq $position (empty (get $inputs.switches $switch)) }}{{ $applies = false }}{{ end }}
    {{- end }}
    {{- if $applies }}{{ $items = concat $items .items }}{{ end }}
  {{- end }}
  {{- $_ := set $chosen $section $items }}
{{- end }}
{{- include "vgpu-extender.filled" (dict "root" $root "lists" $inputs.lists "text" (toJson $chosen)) }}
{{- end }}

{{/* Fills in the placeholders of a JSON text. A list's can stand in CEL, in a JSON list, or in a message. */}}
{{- define "vgpu-extender.filled" -}}
{{- $namespace := .root.Release.Namespace }}
{{- $client := dict "service" (dict "namespace" $namespace "name" "vgpu-extender" "path" "${1}" "port" 443) }}
{{- with .root.Values.webhookUrl }}{{ $client = dict "url" (printf "%s${1}" (trimSuffix "/" .)) }}{{ end }}
{{- $text := regexReplaceAll `\{"@clientConfig@":"([^"]*)"\}` .text (toJson $client) | replace "@namespace@" $namespace }}
{{- range $name, $items := .lists }}
  {{- $json := toRawJson $items | trimPrefix "[" | trimSuffix "]" | replace `","` `", "` | replace "],[" "], [" }}
  {{- $cel := $json | replace `\` `\\` | replace `"` `\"` }}
  {{- $text = $text | replace (printf `\"@%s@\"` $name) $cel | replace (printf `"@%s@"` $name) $json }}
  {{- $text = $text | replace (printf "@%s@" $name) (join ", " $items) }}
{{- end }}
{{- $text }}
{{- end }}

{{/* The admission policies, the CRD of Question and the webhook registrations, as a JSON list. */}}
{{- define "vgpu-extender.admission" -}}
{{- $objects := list }}
{{- if .Values.manifests.cluster }}
  {{- range regexSplit "(?m)^---$" .Values.manifests.cluster -1 }}
    {{- $object := fromYaml . }}
    {{- if not $object.kind }}{{ fail "manifests.cluster is not the output of `vgpu-extender manifests cluster`" }}{{ end }}
    {{- if not (and (eq $object.kind "CustomResourceDefinition") (eq $object.spec.group "kueue.x-k8s.io")) }}{{ $objects = append $objects $object }}{{ end }}
  {{- end }}
{{- else }}
  {{- $sections := include "vgpu-extender.pieces" (list . "generated/admission.yaml") | fromJson }}
  {{- $objects = $sections.policies }}
  {{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
    {{- with get $sections $kind }}
      {{- $objects = append $objects (dict "apiVersion" "admissionregistration.k8s.io/v1" "kind" $kind "metadata" (dict "name" "vgpu-extender") "webhooks" .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $objects }}
{{- end }}

{{/* As a JSON list: each of `items`, once for every name in the list whose placeholder it has under `key`. */}}
{{- define "vgpu-extender.repeated" -}}
{{- $copies := list }}
{{- range $item := .items }}
  {{- range get $.lists (get $item $.key | trimAll "@") }}
    {{- $copies = append $copies (set (deepCopy $item) $.key .) }}
  {{- end }}
{{- end }}
{{- toJson $copies }}
{{- end }}

{{/* The KubeSchedulerConfiguration, as JSON. */}}
{{- define "vgpu-extender.scheduler" -}}
{{- if .Values.manifests.scheduler }}
  {{- $config := fromYaml .Values.manifests.scheduler }}
  {{- if not $config.extenders }}{{ fail "manifests.scheduler is not the output of `vgpu-extender manifests scheduler`" }}{{ end }}
  {{- toJson $config }}
{{- else }}
  {{- $lists := (include "vgpu-extender.inputs" . | fromJson).lists }}
  {{- $config := .Files.Get "generated/scheduler.yaml" | fromYaml }}
  {{- $profiles := include "vgpu-extender.repeated" (dict "lists" $lists "items" $config.profiles "key" "schedulerName") }}
  {{- $_ := set $config "profiles" (fromJsonArray $profiles) }}
  {{- $extender := first $config.extenders }}
  {{- $resources := include "vgpu-extender.repeated" (dict "lists" $lists "items" $extender.managedResources "key" "name") }}
  {{- $_ = set $extender "managedResources" (fromJsonArray $resources) }}
  {{- toJson $config }}
{{- end }}
{{- end }}
