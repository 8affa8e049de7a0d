{{- define "hyperccm.kubeVipRules" }}
- { apiGroups: [""], resources: [services, services/status], verbs: [get, list, watch, update, patch] }
- { apiGroups: [""], resources: [nodes, endpoints], verbs: [get, list, watch] }
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch] }
{{- /* Each Service then has a lease in its own namespace, and RBAC has no way to name those. */}}
{{- if include "hyperccm.isTrue" .Values.kubeVip.env.svc_election }}
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
{{- end }}
{{- end }}

{{- if and (include "hyperccm.enabled" .) .Values.kubeVip.enabled }}
{{- $name := printf "%s-kube-vip" (include "hyperccm.name" .) | trunc 63 }}
{{- $selector := dict "app.kubernetes.io/name" "kube-vip" "app.kubernetes.io/instance" .Release.Name }}
{{- $object := dict "root" . "name" $name "account" $name "own" $selector }}
{{- $leases := list (.Values.kubeVip.env.svc_leasename | default "plndr-svcs-lock") }}
{{- if include "hyperccm.isTrue" .Values.kubeVip.env.cp_enable }}
{{- $leases = append $leases (.Values.kubeVip.env.vip_leasename | default "plndr-cp-lock") }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hyperccm.metadata" $object | nindent 2 }}
{{ include "hyperccm.grant" (merge (dict "namespace" "" "rules" (include "hyperccm.kubeVipRules" .)) $object) }}
{{ include "hyperccm.grant" (merge (dict "namespace" .Release.Namespace "rules" (include "hyperccm.leaseRules" $leases)) $object) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "hyperccm.metadata" $object | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      # With our version among these, each upgrade would restart kube-vip, and move every address.
      labels: {{ merge (dict) $selector (.Values.commonLabels | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: true
      {{- include "hyperccm.pullSecrets" . | nindent 6 }}
      tolerations:
        {{- include "hyperccm.tolerations" . | nindent 8 }}
        - { operator: Exists, effect: NoSchedule }
        {{- with concat (.Values.extraTolerations | default list) (.Values.kubeVip.tolerations | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.kubeVip.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          {{- include "hyperccm.onControlPlane" . | nindent 10 }}
        {{- end }}
      containers:
        - name: kube-vip
          {{- $registry := include "hyperccm.defaultRegistry" . | default "docker.io" }}
          image: {{ .Values.kubeVip.image | default (printf "%s/rancher/mirrored-kube-vip-kube-vip-iptables:v1.2.3" $registry) | quote }}
          args: [manager]
          env:
            - { name: vip_nodename, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            {{- range $key, $value := .Values.kubeVip.env }}
            - { name: {{ quote $key }}, value: {{ quote $value }} }
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            # It puts addresses on a NIC, and announces them through a raw socket.
            capabilities: { drop: [ALL], add: [NET_ADMIN, NET_RAW] }
{{- end }}
