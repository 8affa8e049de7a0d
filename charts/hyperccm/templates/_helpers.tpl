{{- define "hyperccm.name" -}}
{{- ternary .Release.Name (printf "%s-hyperccm" .Release.Name) (contains "hyperccm" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "hyperccm.selector" -}}
app.kubernetes.io/name: hyperccm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "hyperccm.labels" -}}
{{ include "hyperccm.selector" . }}
app.kubernetes.io/version: {{ .Chart.Version | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "hyperccm.metadata" -}}
name: {{ include "hyperccm.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "hyperccm.labels" . | nindent 2 }}
{{- end -}}

{{/* The registry that Rancher or RKE2 mirrors images to, if any. */}}
{{- define "hyperccm.defaultRegistry" -}}
{{- $global := .Values.global | default dict -}}
{{- coalesce (dig "cattle" "systemDefaultRegistry" "" $global) $global.systemDefaultRegistry | default "" | trimSuffix "/" -}}
{{- end -}}

{{- define "hyperccm.image" -}}
{{- $registry := coalesce .Values.image.registry (include "hyperccm.defaultRegistry" .) "localhost" -}}
{{- printf "%s/%s:%s" (trimSuffix "/" $registry) .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{- define "hyperccm.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end -}}
{{- end -}}

{{- define "hyperccm.tolerations" -}}
# By name, as a wildcard would admit the Pod to a Node that is dead or cordoned.
- { operator: Exists, key: node.cloudprovider.kubernetes.io/uninitialized }
- { operator: Exists, key: node.kubernetes.io/network-unavailable }
- { operator: Exists, key: node-role.kubernetes.io/control-plane }
- { operator: Exists, key: node-role.kubernetes.io/controlplane }
- { operator: Exists, key: node-role.kubernetes.io/master }
- { operator: Exists, key: node.cilium.io/agent-not-ready }
- { operator: Exists, key: node.cluster.x-k8s.io/uninitialized }
- { operator: Exists, key: cattle.io/os }
- { operator: Exists, key: node-role.kubernetes.io/etcd }
- { operator: Exists, key: CriticalAddonsOnly }
- { operator: Exists, key: node.kubernetes.io/not-ready, effect: NoSchedule }
{{- end -}}

{{/*
Helm 3 takes an upgrade for done once all but maxUnavailable of the new Pods are ready, so that must be
below the number of replicas. With the host's network, a Pod more than that needs a Node to spare.
*/}}
{{- define "hyperccm.strategy" -}}
{{- if .Values.strategy -}}
{{ toYaml .Values.strategy }}
{{- else if or .Values.hosted.kubeconfigSecret (gt (include "hyperccm.usableNodes" . | int) (int .Values.replicas)) -}}
type: RollingUpdate
rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
{{- else if gt (int .Values.replicas) 1 -}}
type: RollingUpdate
rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
{{- else -}}
type: Recreate
{{- end -}}
{{- end -}}

{{/*
The number of Nodes that the Pod is known to fit. It is 0 under `helm template`, which sees no cluster, and
without rbac.create, as whoever installs that way may not be allowed to list Nodes.
*/}}
{{- define "hyperccm.usableNodes" -}}
{{- $count := 0 -}}
{{- if and .Values.rbac.create (not .Values.nodeAffinity) -}}
{{- $tolerated := list -}}
{{- range concat (include "hyperccm.tolerations" . | fromYamlArray) (.Values.extraTolerations | default list) -}}
{{- $tolerated = append $tolerated .key -}}
{{- end -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- $labels := .metadata.labels | default dict -}}
{{- $fits := and (hasKey $labels "node-role.kubernetes.io/control-plane") (not .spec.unschedulable) -}}
{{- range $key, $value := $.Values.nodeSelector -}}
{{- $fits = and $fits (eq (get $labels $key) $value) -}}
{{- end -}}
{{- range .spec.taints -}}
{{- $fits = and $fits (has .key $tolerated) -}}
{{- end -}}
{{- range .status.conditions -}}
{{- $fits = and $fits (or (ne .type "Ready") (eq .status "True")) -}}
{{- end -}}
{{- if $fits }}{{ $count = add1 $count }}{{ end -}}
{{- end -}}
{{- end -}}
{{- $count -}}
{{- end -}}

{{/* In hosted mode Prometheus has a token of the hosting cluster, so that cluster must say who the callers are. */}}
{{- define "hyperccm.asksHostingCluster" -}}
{{- if and .Values.hosted.kubeconfigSecret .Values.metrics.serviceMonitor }}true{{ end -}}
{{- end -}}

{{/* The text of the cloud-config, if the values hold it. */}}
{{- define "hyperccm.cloudConfig" -}}
{{- with .Values.cloudConfig -}}
{{- if .backends }}{{ pick . "backends" "nodes" "servicesBackend" | toYaml }}{{ else }}{{ .inline }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Each backend in the values, as a YAML list, with the nodes section that counts for it. */}}
{{- define "hyperccm.backends" -}}
{{- $file := include "hyperccm.cloudConfig" . | fromYaml -}}
{{- $backends := list -}}
{{- range $file.backends | default (list $file) -}}
{{- $nodes := mustMergeOverwrite (deepCopy ($file.nodes | default dict)) (.nodes | default dict) -}}
{{- $backends = append $backends (set (deepCopy .) "nodes" $nodes) -}}
{{- end -}}
{{- toYaml $backends -}}
{{- end -}}

{{/* Not empty if Nodes are failed over. On Azure they are unless the cloud-config says otherwise. */}}
{{- define "hyperccm.failsOver" -}}
{{- if kindIs "bool" .Values.rbac.failover -}}
{{- if .Values.rbac.failover }}true{{ end -}}
{{- else -}}
{{- range include "hyperccm.backends" . | fromYamlArray -}}
{{- $isAzure := has "subscriptionid" (keys . | join " " | lower | splitList " ") -}}
{{- range list (dig "outOfService" $isAzure .nodes) .nodes.fence -}}
{{- if has (toString . | lower) (list "true" "yes" "on" "y" "1") }}true{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* A role and its binding. Takes root, name, rules, and the namespace of a Role. */}}
{{- define "hyperccm.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "hyperccm.labels" .root | nindent 4 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "hyperccm.labels" .root | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "hyperccm.name" .root }}, namespace: {{ quote .root.Release.Namespace }} }
{{- end -}}
