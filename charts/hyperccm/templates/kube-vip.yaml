{{- if .Values.kubeVip.enabled }}
{{- $name := printf "%s-kube-vip" (include "hyperccm.name" .) | trunc 63 }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $name }} }
rules:
  - { apiGroups: [""], resources: [services, services/status], verbs: [get, list, watch, update, patch] }
  - { apiGroups: [""], resources: [nodes, endpoints], verbs: [get, list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $name }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: kube-vip, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: kube-vip, app.kubernetes.io/instance: {{ quote .Release.Name }} }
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
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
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
            capabilities: { drop: [ALL], add: [NET_ADMIN, NET_RAW] }
{{- end }}
