{{- define "hyperccm.clusterRules" }}
{{- if .Values.useServiceAccountCredentials }}
# The writes are made as node-controller and service-controller, which have built-in roles.
- { apiGroups: [""], resources: [nodes], verbs: [list, watch] }
{{- else }}
- { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete] }
- { apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch] }
{{- end }}
- { apiGroups: [""], resources: [events], verbs: [create, patch] }
- { apiGroups: [""], resources: [services], verbs: [list, watch] }
- { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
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

{{- define "hyperccm.systemRules" }}
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
- { apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get, list, watch] }
- { apiGroups: [""], resources: [configmaps], verbs: [create] }
- { apiGroups: [""], resources: [configmaps], resourceNames: [harvester-nad-mapping], verbs: [get, update] }
{{- if .Values.useServiceAccountCredentials }}
- { apiGroups: [""], resources: [serviceaccounts], verbs: [create] }
- { apiGroups: [""], resources: [serviceaccounts], resourceNames: [node-controller, service-controller], verbs: [get] }
- { apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [node-controller, service-controller], verbs: [create] }
{{- end }}
{{- end }}

{{- define "hyperccm.kubevirtRules" }}
- { apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch] }
- { apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/guestosinfo], verbs: [get] }
- { apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, delete] }
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, update, delete] }
{{- end }}

{{- $name := include "hyperccm.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hyperccm.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $namespaces := prepend (.Values.hosted.moreKubevirtNamespaces | default list) .Values.hosted.kubevirtNamespace | compact | uniq }}
{{- if and $namespaces (not .Values.hosted.kubeconfigSecret) }}
{{- fail "hosted.kubevirtNamespace needs hosted.kubeconfigSecret" }}
{{- end }}
{{- if and .Values.rbac.create (not .Values.hosted.kubeconfigSecret) }}
---
{{ include "hyperccm.grant" (dict "root" . "name" $name "rules" (include "hyperccm.clusterRules" .)) }}
---
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "kube-system" "rules" (include "hyperccm.systemRules" .)) }}
{{- if include "hyperccm.failsOver" . }}
---
{{ include "hyperccm.grant" (dict "root" . "name" $name "namespace" "kube-node-lease" "rules" `- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch] }`) }}
{{- end }}
{{- else if and .Values.rbac.create $namespaces }}
{{- /* A hosting cluster has one release for each guest. */}}
{{- $name = printf "%s-%s" .Release.Namespace $name }}
{{- range $namespaces }}
---
{{ include "hyperccm.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "hyperccm.kubevirtRules" $)) }}
{{- end }}
---
{{ include "hyperccm.grant" (dict "root" . "name" $name "rules" `- { apiGroups: [""], resources: [nodes], verbs: [get] }`) }}
{{- end }}
{{- if and .Values.rbac.create (include "hyperccm.asksHostingCluster" .) }}
---
{{ include "hyperccm.grant" (dict "root" . "name" (printf "%s-%s-metrics" .Release.Namespace (include "hyperccm.name" .)) "rules" (include "hyperccm.reviewRules" .)) }}
{{- end }}
