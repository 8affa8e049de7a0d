{{/* Only an explicit false turns the chart off, as --reuse-values from an older chart has no such value. */}}
{{- define "hyperccm.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end -}}
{{- end -}}

{{- define "hyperccm.appName" -}}
{{- .Values.nameOverride | default "hyperccm" | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "hyperccm.name" -}}
{{- $app := include "hyperccm.appName" . -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name $app) (contains $app .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "hyperccm.account" -}}
{{- .Values.serviceAccount.name | default (include "hyperccm.name" .) -}}
{{- end -}}

{{- define "hyperccm.selector" -}}
app.kubernetes.io/name: {{ include "hyperccm.appName" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The labels of an object. Takes root, and may take labels of its own, which win, and more, which do not. */}}
{{- define "hyperccm.labels" -}}
{{- $selector := include "hyperccm.selector" .root | fromYaml -}}
{{- $usual := dict "app.kubernetes.io/version" .root.Chart.Version "app.kubernetes.io/managed-by" .root.Release.Service -}}
{{- merge (dict) (.own | default dict) $selector $usual (.more | default dict) (.root.Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{/* Takes what hyperccm.labels takes. It may take a name, and a namespace, which is empty for a cluster's object. */}}
{{- define "hyperccm.metadata" -}}
name: {{ .name | default (include "hyperccm.name" .root) | quote }}
{{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
namespace: {{ quote . }}
{{- end }}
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

{{- define "hyperccm.onControlPlane" -}}
# The value is "true" under RKE2 and "" under kubeadm. RKE1 spells the key with no hyphen.
requiredDuringSchedulingIgnoredDuringExecution:
  nodeSelectorTerms:
    - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
    - matchExpressions: [{ key: node-role.kubernetes.io/controlplane, operator: Exists }]
{{- end -}}

{{/*
With the host's network, a further Pod needs a Node to spare, and a template cannot know of one. So the old Pod goes first.
A lone replica is recreated, because Helm 3 takes a rolling update for done once all but maxUnavailable Pods are ready.
*/}}
{{- define "hyperccm.strategy" -}}
{{- if .Values.strategy -}}
{{ toYaml .Values.strategy }}
{{- else if .Values.hosted.kubeconfigSecret -}}
type: RollingUpdate
rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
{{- else if gt (int .Values.replicas) 1 -}}
type: RollingUpdate
rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
{{- else -}}
type: Recreate
{{- end -}}
{{- end -}}

{{- define "hyperccm.apiServerIsLocal" -}}
{{- if regexMatch `^(127\.[0-9.]+|::1|localhost)$` .Values.apiServer.host }}true{{ end -}}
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
