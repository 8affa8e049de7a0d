{{- define "hyperccm.clusterRules" }}
- { apiGroups: [""], resources: [nodes, services], verbs: [list, watch] }
- { apiGroups: [""], resources: [events], verbs: [create, patch] }
{{- /* Otherwise the writes are made as node-controller and service-controller, which have built-in roles. */}}
{{- if not .Values.useServiceAccountCredentials }}
- { apiGroups: [""], resources: [nodes], verbs: [get, update, patch] }
- { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
{{- if include "hyperccm.runs" (list . "cloud-node-lifecycle" "cloud-node-lifecycle-controller") }}
- { apiGroups: [""], resources: [nodes], verbs: [delete] }
{{- end }}
{{- end }}
{{- if include "hyperccm.servesServices" . }}
- { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
{{- if not .Values.useServiceAccountCredentials }}
- { apiGroups: [""], resources: [services/status], verbs: [patch] }
{{- end }}
{{- if or (include "hyperccm.writesEndpointSlices" .) (include "hyperccm.mayUse" (list .)) }}
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
{{- end }}
{{- end }}
{{- include "hyperccm.reviewRules" . }}
{{- if include "hyperccm.failsOver" . }}
- { apiGroups: [""], resources: [pods], verbs: [list, delete] }
- { apiGroups: [""], resources: [pods/status], verbs: [patch] }
- { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list] }
{{- end }}
{{- end }}

{{- define "hyperccm.reviewRules" }}
- { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
- { apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create] }
{{- end }}

{{/* Takes the names of leases. RBAC cannot limit `create` to a name, but that takes no lease that exists. */}}
{{- define "hyperccm.leaseRules" }}
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
- { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson . }}, verbs: [get, update] }
{{- end }}

{{- define "hyperccm.systemRules" }}
{{- include "hyperccm.leaseRules" (include "hyperccm.leases" . | fromJsonArray) }}
{{- if include "hyperccm.mayUse" (list . "azure") }}
- { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager-services], verbs: [get] }
{{- end }}
- { apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get, list, watch] }
{{- if and (include "hyperccm.servesServices" .) (include "hyperccm.mayUse" (list . "harvester")) }}
- { apiGroups: [""], resources: [configmaps], verbs: [create] }
- { apiGroups: [""], resources: [configmaps], resourceNames: [harvester-nad-mapping], verbs: [get, update] }
{{- end }}
{{- if .Values.useServiceAccountCredentials }}
{{- $accounts := ternary "[node-controller]" "[node-controller, service-controller]" (empty (include "hyperccm.servesServices" .)) }}
- { apiGroups: [""], resources: [serviceaccounts], verbs: [create] }
- { apiGroups: [""], resources: [serviceaccounts], resourceNames: {{ $accounts }}, verbs: [get] }
- { apiGroups: [""], resources: [serviceaccounts/token], resourceNames: {{ $accounts }}, verbs: [create] }
{{- end }}
{{- end }}

{{- define "hyperccm.kubevirtRules" }}
- { apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch] }
- { apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/guestosinfo], verbs: [get] }
{{- if include "hyperccm.servesServices" . }}
- { apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, delete] }
{{- end }}
{{- if include "hyperccm.writesEndpointSlices" . }}
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, update, delete] }
{{- end }}
{{- end }}

{{- if include "hyperccm.enabled" . }}
{{- $name := include "hyperccm.name" . }}
{{- if dig "create" true .Values.serviceAccount }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hyperccm.metadata" (dict "root" . "name" (include "hyperccm.account" .)) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- $namespaces := prepend (.Values.hosted.moreKubevirtNamespaces | default list) .Values.hosted.kubevirtNamespace | compact | uniq }}
{{- if and $namespaces (not .Values.hosted.kubeconfigSecret) }}
{{- fail "hosted.kubevirtNamespace needs hosted.kubeconfigSecret" }}
{{- end }}
{{- if and .Values.rbac.create (not .Values.hosted.kubeconfigSecret) }}
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "" "rules" (include "hyperccm.clusterRules" .)) }}
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "kube-system" "rules" (include "hyperccm.systemRules" .)) }}
{{- if include "hyperccm.failsOver" . }}
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "kube-node-lease" "rules" `- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch] }`) }}
{{- end }}
{{- range $namespace, $secrets := include "hyperccm.namedSecrets" . | fromJson }}
{{- $rules := printf `- { apiGroups: [""], resources: [secrets], resourceNames: %s, verbs: [get] }` (toJson $secrets) }}
{{ include "hyperccm.grant" (dict "root" $ "name" (printf "%s-secrets" $name) "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- else if and .Values.rbac.create $namespaces }}
{{- /* A hosting cluster has one release for each guest. */}}
{{- $name = printf "%s-%s" .Release.Namespace $name }}
{{- range $namespaces }}
{{ include "hyperccm.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "hyperccm.kubevirtRules" $)) }}
{{- end }}
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "" "rules" `- { apiGroups: [""], resources: [nodes], verbs: [get] }`) }}
{{- end }}
{{- if and .Values.rbac.create (include "hyperccm.asksHostingCluster" .) }}
{{ include "hyperccm.grant" (dict "root" . "name" (printf "%s-%s-metrics" .Release.Namespace (include "hyperccm.name" .)) "namespace" "" "rules" (include "hyperccm.reviewRules" .)) }}
{{- end }}
{{- end }}
