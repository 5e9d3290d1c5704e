{{/* The vendors that the values configure. extender/config does the same in Python. */}}

{{/* As JSON, all the vendors. A further one of HAMi's file gives way to an earlier one that shares a name. */}}
{{- define "vgpu-extender.vendors" -}}
{{- $hami := include "vgpu-extender.peerFile" (list . "hamiConfig" "device-config.yaml") | fromJson }}
{{- $vendors := include "vgpu-extender.namedVendors" (list . $hami) | fromJsonArray }}
{{- if not (include "vgpu-extender.dra" .) }}
  {{- $taken := list }}
  {{- range $vendors }}{{ $taken = concat $taken (include "vgpu-extender.ownNames" . | fromJsonArray) }}{{ end }}
  {{- range $name, $reader := .Files.Get "generated/further-vendors.yaml" | fromYaml }}
    {{- range include "vgpu-extender.furtherVendors" (list $name (get $hami $name) $reader) | fromJsonArray }}
      {{- $names := include "vgpu-extender.ownNames" . | fromJsonArray }}
      {{- $isShared := false }}
      {{- range $names }}{{ $isShared = or $isShared (has . $taken) }}{{ end }}
      {{- if not $isShared }}
        {{- $vendors = append $vendors . }}
        {{- $taken = concat $taken $names }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $vendors }}
{{- end }}

{{/* As JSON, a vendor's resources. */}}
{{- define "vgpu-extender.resourcesOf" -}}
{{ list .resourceCountName .resourceMemoryName .resourceMemoryPercentageName .resourceCoreName .resourcePriorityName | compact | toJson }}
{{- end }}

{{/* As JSON, the names that a vendor cannot share with another. */}}
{{- define "vgpu-extender.ownNames" -}}
{{ concat (include "vgpu-extender.resourcesOf" . | fromJsonArray) (list .word .registerAnnotation .allocatedAnnotation) | compact | toJson }}
{{- end }}

{{/* Given the root and HAMi's file: as JSON, the built-in vendors, changed by that file and then by ours, and those that ours adds. */}}
{{- define "vgpu-extender.namedVendors" -}}
{{- $root := first . }}
{{- $hami := last . }}
{{- $defaults := $root.Files.Get "generated/defaults.yaml" | fromYaml }}
{{- $own := $root.Values.config.vendors | default dict }}
{{- $vendors := list }}
{{- range $name := keys $defaults.vendors $own | uniq }}
  {{- $vendor := get $defaults.vendors $name | default dict }}
  {{- $fromHami := dict }}
  {{- if $vendor }}
    {{- range $key, $value := get $hami $name | default dict }}
      {{- if has $key $defaults.hamiVendorKeys }}{{ $_ := set $fromHami $key $value }}{{ end }}
    {{- end }}
  {{- end }}
  {{- /* The release of HAMi that renamed Hygon's resources renamed its annotations too. */}}
  {{- if and (eq $name "hygon") (hasSuffix "/hcunum" (toString $fromHami.resourceCountName)) }}
    {{- $vendor = toJson $vendor | replace "dcu" "hcu" | replace "DCU" "HCU" | fromJson }}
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

{{/*
Given a further section's name, its content and its entry in generated/further-vendors.yaml: as JSON, its vendors.
A section with a mistake has none, since HAMi's file lists vendors that the cluster may not even have.
*/}}
{{- define "vgpu-extender.furtherVendors" -}}
{{- $name := first . }}
{{- $section := index . 1 }}
{{- $reader := last . }}
{{- $listKey := get (dict "iluvatars" "iluvatars" "vnpus" "configs") $name }}
{{- /* Up to HAMi 2.8, `vnpus` is just the list of chips, as `iluvatars` is. */}}
{{- if and $section (or (eq $name "iluvatars") (and $listKey (kindIs "slice" $section))) }}
  {{- $section = dict $listKey $section }}
{{- end }}
{{- $vendors := list }}
{{- if and $section (not (include "vgpu-extender.mistakes" (list $reader.schema $section))) }}
  {{- range $entry := ternary (get $section $listKey | default list) (list $section) (ne $listKey "") }}
    {{- $vendor := toJson $reader.vendor | replace "@word@" (toString $entry.commonWord) | fromJson }}
    {{- $names := set (pick $entry "resourceMemoryName" "resourceCoreName") "resourceCountName" (get $entry $reader.countKey) }}
    {{- range $key, $value := $names }}
      {{- if and $value (hasKey $vendor $key) }}{{ $_ := set $vendor $key $value }}{{ end }}
    {{- end }}
    {{- if eq $name "vnpus" }}{{ $_ := set $vendor "overwriteEnv" $entry.overwriteEnv }}{{ end }}
    {{- $vendors = append $vendors (set $vendor "isFurther" true) }}
  {{- end }}
{{- end }}
{{- toJson $vendors }}
{{- end }}

{{/*
Given a JSON schema and a value: some text if the value does not fit, and else none.
It knows only the keywords of generated/further-vendors.yaml. As in Python, numbers and booleans may be in quotes.
*/}}
{{- define "vgpu-extender.mistakes" -}}
{{- $schema := first . }}
{{- $value := last . }}
{{- if $schema.anyOf }}
  {{- $fits := false }}
  {{- range $schema.anyOf }}{{ $fits = or $fits (not (include "vgpu-extender.mistakes" (list . $value))) }}{{ end }}
  {{- if not $fits }}anyOf{{ end }}
{{- else if and (eq $schema.type "object") (kindIs "map" $value) }}
  {{- range $schema.required }}{{ if not (hasKey $value .) }}required{{ end }}{{ end }}
  {{- range $key, $part := $schema.properties }}
    {{- if hasKey $value $key }}{{ include "vgpu-extender.mistakes" (list $part (get $value $key)) }}{{ end }}
  {{- end }}
{{- else if and (eq $schema.type "array") (kindIs "slice" $value) }}
  {{- range $value }}{{ include "vgpu-extender.mistakes" (list $schema.items .) }}{{ end }}
{{- else if and (eq $schema.type "string") (kindIs "string" $value) }}
  {{- if not (regexMatch ($schema.pattern | default "") $value) }}pattern{{ end }}
{{- else if and (eq $schema.type "integer") (regexMatch `^"?-?[0-9]+"?$` (toJson $value)) }}
  {{- $number := float64 $value }}
  {{- if and (hasKey $schema "minimum") (lt $number (float64 $schema.minimum)) }}minimum{{ end }}
  {{- if and (hasKey $schema "exclusiveMinimum") (le $number (float64 $schema.exclusiveMinimum)) }}minimum{{ end }}
  {{- if and (hasKey $schema "maximum") (gt $number (float64 $schema.maximum)) }}maximum{{ end }}
{{- else if eq $schema.type "boolean" }}
  {{- $isFalse := has (toString $value | lower) (list "false" "f" "no" "n" "off" "0") }}
  {{- if not (or $isFalse (include "vgpu-extender.isTrue" $value)) }}type{{ end }}
{{- else if not (and (eq $schema.type "null") (kindIs "invalid" $value)) }}type
{{- end }}
{{- end }}
