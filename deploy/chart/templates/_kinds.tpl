{{/* What the kinds of job mean for the manifests. extender/manifests/inputs.py does the same in Python. */}}

{{/* Turns "a.b" into the CEL "[?'a'][?'b']". */}}
{{- define "vgpu-extender.celPath" -}}
[?'{{ replace "." "'][?'" . }}']
{{- end }}

{{/* As JSON, a declared kind as generated/kinds.yaml describes a built-in one. It is given that file's pattern too. */}}
{{- define "vgpu-extender.declaredKind" -}}
{{- $lists := list }}
{{- range .kind.podSets }}
  {{- $template := include "vgpu-extender.celPath" .template }}
  {{- if .forEach }}
    {{- $lists = append $lists (printf "[job%s.orValue([]).map(a, a%s.orValue({}))]" (include "vgpu-extender.celPath" .forEach) $template) }}
  {{- else }}
    {{- $lists = append $lists (printf "[[job%s.orValue({})]]" $template) }}
  {{- end }}
{{- end }}
{{- $version := splitList "/" .kind.apiVersion }}
{{- $text := toJson .pattern | replace "@group@" (first $version) | replace "@version@" (last $version) }}
{{- $text = $text | replace "@kind@" .kind.kind | replace "@plural@" .kind.plural }}
{{- $text = $text | replace "[?'@suspend@']" (include "vgpu-extender.celPath" .kind.suspend) }}
{{- $text | replace "[[job[?'@template@'].orValue({})]]" (join " + " $lists) }}
{{- end }}

{{/* As a sorted JSON list, the "apiVersion kind" of each external framework, given Kueue's `integrations`. */}}
{{- define "vgpu-extender.externalKinds" -}}
{{- /* Each is "Kind.version.group". The extender warns of any other, and leaves it out. */}}
{{- $external := list }}
{{- if kindIs "slice" .externalFrameworks }}
  {{- range .externalFrameworks }}
    {{- if and (kindIs "string" .) (regexMatch `^[^.\s]+\.[^.\s]+\.\S*$` (toString .)) }}
      {{- $parts := splitn "." 3 . }}
      {{- $external = append $external (printf "%s/%s %s" $parts._2 $parts._1 $parts._0 | trimPrefix "/") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- uniq $external | sortAlpha | toJson }}
{{- end }}

{{/* As JSON, the kinds that are `queued` and those that are `watched`, each by its "apiVersion kind". */}}
{{- define "vgpu-extender.kinds" -}}
{{- $file := .root.Files.Get "generated/kinds.yaml" | fromYaml }}
{{- $integrations := .kueue.integrations | default dict }}
{{- $external := include "vgpu-extender.externalKinds" $integrations | fromJsonArray }}
{{- $queued := dict }}
{{- range $name, $kind := $file.builtIn }}
  {{- if and .framework (or (not $integrations.frameworks) (has .framework $integrations.frameworks)) }}
    {{- $_ := set $queued $name $kind }}
  {{- end }}
{{- end }}
{{- range dig "queueing" "kinds" list .root.Values.config }}
  {{- $kind := include "vgpu-extender.declaredKind" (dict "kind" . "pattern" $file.declared) | fromJson }}
  {{- $_ := set $queued (printf "%s %s" .apiVersion .kind) $kind }}
{{- end }}
{{- range $external }}{{ if (get $queued . | default dict).isCustom }}{{ $_ := unset $queued . }}{{ end }}{{ end }}
{{- $watched := deepCopy $queued }}
{{- range $queued }}
  {{- range .uses }}
    {{- $used := get $file.builtIn . }}
    {{- if not (and $used.isCustom (has . $external)) }}{{ $_ := set $watched . $used }}{{ end }}
  {{- end }}
{{- end }}
{{- dict "queued" $queued "watched" $watched | toJson }}
{{- end }}

{{/* Given the root, Kueue's file, switches, lists and rbac: adds what follows from the kinds. */}}
{{- define "vgpu-extender.addKindInputs" -}}
{{- $kinds := include "vgpu-extender.kinds" . | fromJson }}
{{- range list "gatingParents" "coveringParents" "externalKinds" "queuedKinds" "customCreations" "customUpdates" "customKinds" "guardedRules" "waitsTerms" "templatesTerms" }}
  {{- $_ := set $.lists . list }}
{{- end }}
{{- $_ := set .rbac "own" list }}
{{- $_ = set .rbac "retention" list }}
{{- range $name, $kind := $kinds.queued }}
  {{- if or .isPod .gatesItsPods }}{{ $_ := set $.switches "gatesPods" true }}{{ end }}
  {{- if .gatesItsPods }}{{ $_ := set $.lists "gatingParents" (append $.lists.gatingParents .framework | sortAlpha) }}{{ end }}
  {{- $_ := set $.switches (ternary "customKinds" .framework .isCustom) true }}
  {{- $_ = set $.rbac "retention" (concat $.rbac.retention .retentionRbac | default list) }}
  {{- if .isCustom }}
    {{- $_ = set $.lists "queuedKinds" (append $.lists.queuedKinds (splitList " " $name)) }}
    {{- $_ = set $.lists "customCreations" (append $.lists.customCreations (first .rules)) }}
    {{- $_ = set $.lists "customUpdates" (append $.lists.customUpdates (last .rules)) }}
  {{- end }}
{{- end }}
{{- range $kinds.watched }}
  {{- $_ := set $.rbac "own" (concat $.rbac.own .rbac | default list) }}
  {{- if .coversChildren }}{{ $_ = set $.lists "coveringParents" (append $.lists.coveringParents .kind | uniq | sortAlpha) }}{{ end }}
  {{- with .identity }}{{ $_ = set $.lists "customKinds" (append $.lists.customKinds .) }}{{ end }}
  {{- if .templates }}
    {{- $_ = set $.lists "guardedRules" (concat $.lists.guardedRules .rules) }}
    {{- $_ = set $.lists "waitsTerms" (append $.lists.waitsTerms .waits) }}
    {{- $_ = set $.lists "templatesTerms" (append $.lists.templatesTerms .templates) }}
  {{- end }}
{{- end }}
{{- $_ = set .lists "waitsTerms" (join " || " .lists.waitsTerms | list) }}
{{- $_ = set .lists "templatesTerms" (join " + " .lists.templatesTerms | list) }}
{{- range include "vgpu-extender.externalKinds" (.kueue.integrations | default dict) | fromJsonArray }}
  {{- $_ := set $.lists "externalKinds" (append $.lists.externalKinds (splitList " " .)) }}
{{- end }}
{{- $_ = set .switches "queueing" (include "vgpu-extender.queueing" .root) }}
{{- $_ = set .switches "requireQueueName" (dig "queueing" "requireQueueName" false .root.Values.config) }}
{{- $_ = set .switches "queuesUnlabelled" (include "vgpu-extender.isTrue" .kueue.manageJobsWithoutQueueName) }}
{{- $_ = set .switches "externalFrameworks" .lists.externalKinds }}
{{- end }}
