{{/* These templates read from the values which rights the Pod needs. Each that answers yes or no is empty for no. */}}

{{/* Takes a value of a cloud-config. */}}
{{- define "hyperccm.isTrue" -}}
{{- if has (toString . | lower) (list "true" "yes" "on" "y" "1") }}true{{ end -}}
{{- end -}}

{{/* Takes a section of a cloud-config, and gives it as JSON with its keys in lower case, as they match in any. */}}
{{- define "hyperccm.section" -}}
{{- $section := dict -}}
{{- if kindIs "map" . }}{{ range $key, $value := . }}{{ $_ := set $section (lower $key) $value }}{{ end }}{{ end -}}
{{- toJson $section -}}
{{- end -}}

{{/*
Each backend as such a section, in a JSON list, with the nodes section that counts for it and with its provider.
That is "unknown" if the values do not show it.
*/}}
{{- define "hyperccm.backends" -}}
{{- $text := include "hyperccm.cloudConfig" . -}}
{{- $file := fromYaml $text -}}
{{- $backends := list -}}
{{- range $file.backends | default (list $file) -}}
{{- $backend := include "hyperccm.section" . | fromJson -}}
{{- $_ := set $backend "nodes" (mustMergeOverwrite (deepCopy ($file.nodes | default dict)) ($backend.nodes | default dict)) -}}
{{- $provider := ternary "vsphere" "unknown" (regexMatch `(?mi)^\s*\[(global\]|virtualcenter )` $text) -}}
{{- /* A later key wins, as a kubeconfig has `clusters` and may have `namespace`. */ -}}
{{- range list "namespace=kubevirt" "kubeconfig=kubevirt" "clusters=proxmox" "contexts=harvester" "subscriptionid=azure" "vcenter=vsphere" -}}
{{- if hasKey $backend (splitList "=" . | first) }}{{ $provider = splitList "=" . | last }}{{ end -}}
{{- end -}}
{{- range list (ternary "" $.Values.provider (hasKey $file "backends")) $backend.provider -}}
{{- if and . (ne (toString . | lower) "external") }}{{ $provider = toString . | lower | trim }}{{ end -}}
{{- end -}}
{{- $backends = append $backends (set $backend "provider" $provider) -}}
{{- end -}}
{{- toJson $backends -}}
{{- end -}}

{{/* Whether a backend may have one of some providers. Takes a list of the root and those. */}}
{{- define "hyperccm.mayUse" -}}
{{- range include "hyperccm.backends" (first .) | fromJsonArray -}}
{{- if has .provider (append (rest $) "unknown") }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* Whether a controller is on. Takes a list of the root and the controller's names. */}}
{{- define "hyperccm.runs" -}}
{{- $names := rest . -}}
{{- $values := (first .).Values -}}
{{- $chosen := join "," $values.controllers | default "*" | splitList "," -}}
{{- $on := has "*" $chosen -}}
{{- range reverse $chosen -}}
{{- if has (trimPrefix "-" .) $names }}{{ $on = not (hasPrefix "-" .) }}{{ end -}}
{{- end -}}
{{- if or $on (join " " $values.extraArgs | contains "--controllers") }}true{{ end -}}
{{- end -}}

{{- define "hyperccm.servesServices" -}}
{{- if include "hyperccm.runs" (list . "service" "service-lb-controller") -}}
{{- range include "hyperccm.backends" . | fromJsonArray -}}
{{- $enabled := dig "enabled" true (include "hyperccm.section" .loadbalancer | fromJson) | toString | lower -}}
{{- $isOff := and (eq .provider "kubevirt") (eq $enabled "false") -}}
{{- if not (or $isOff (has .provider (list "proxmox" "libvirt" "vsphere"))) }}true{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "hyperccm.writesEndpointSlices" -}}
{{- if kindIs "bool" .Values.rbac.endpointSlices -}}
{{- if .Values.rbac.endpointSlices }}true{{ end -}}
{{- else if include "hyperccm.servesServices" . -}}
{{- range include "hyperccm.backends" . | fromJsonArray -}}
{{- include "hyperccm.isTrue" (include "hyperccm.section" .loadbalancer | fromJson).enableepscontroller -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* On Azure, Nodes are failed over unless the cloud-config says otherwise. */}}
{{- define "hyperccm.failsOver" -}}
{{- if kindIs "bool" .Values.rbac.failover -}}
{{- if .Values.rbac.failover }}true{{ end -}}
{{- else -}}
{{- range include "hyperccm.backends" . | fromJsonArray -}}
{{- include "hyperccm.isTrue" (dig "outOfService" (eq .provider "azure") .nodes) -}}
{{- include "hyperccm.isTrue" .nodes.fence -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The leases that the Pod may lead by, as a JSON list. */}}
{{- define "hyperccm.leases" -}}
{{- $flag := join " " .Values.extraArgs | regexFind `--leader-elect-resource-name[= ]\S+` -}}
{{- if $flag -}}
{{- regexSplit "[= ]" $flag 2 | rest | toJson -}}
{{- else if include "hyperccm.mayUse" (list . "proxmox") -}}
["cloud-controller-manager", "cloud-controller-manager-proxmox"]
{{- else -}}
["cloud-controller-manager"]
{{- end -}}
{{- end -}}

{{/* The Secrets that the cloud-config names, as a JSON map of their names by namespace. */}}
{{- define "hyperccm.namedSecrets" -}}
{{- $named := .Values.rbac.secrets | default list -}}
{{- range include "hyperccm.backends" . | fromJsonArray -}}
{{- range append (include "hyperccm.section" .vcenter | fromJson | values) .global -}}
{{- $entry := include "hyperccm.section" . | fromJson -}}
{{- if and $entry.secretname $entry.secretnamespace -}}
{{- $named = append $named (printf "%v/%v" $entry.secretnamespace $entry.secretname) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $byNamespace := dict -}}
{{- range $named | uniq | sortAlpha -}}
{{- $namespace := ternary (dir .) $.Release.Namespace (contains "/" .) -}}
{{- $_ := set $byNamespace $namespace (append (get $byNamespace $namespace | default list) (base .)) -}}
{{- end -}}
{{- toJson $byNamespace -}}
{{- end -}}

{{/* A role and its binding. Takes rules, what hyperccm.metadata takes, and an account other than hyperccm's. */}}
{{- define "hyperccm.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "hyperccm.metadata" . | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "hyperccm.metadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }} }
subjects:
  - kind: ServiceAccount
    name: {{ .account | default (include "hyperccm.account" .root) | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end -}}
