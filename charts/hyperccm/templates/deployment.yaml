{{- if include "hyperccm.enabled" . }}
{{- $hosted := .Values.hosted.kubeconfigSecret }}
{{- $config := .Values.cloudConfig }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hyperccm.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "hyperccm.selector" . | nindent 6 }}
  strategy:
    {{- include "hyperccm.strategy" . | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "hyperccm.labels" (dict "root" . "more" .Values.podLabels) | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/cloud-config" (include "hyperccm.cloudConfig" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "hyperccm.account" . | quote }}
      {{- if eq (include "hyperccm.strategy" . | fromYaml).type "Recreate" }}
      # Recreate waits until each old Pod has gone, and with a grace period one on a dead Node never goes.
      # The kubelet still gives the process 2 s, in which it frees its lease.
      terminationGracePeriodSeconds: 0
      {{- end }}
      automountServiceAccountToken: true
      {{- include "hyperccm.pullSecrets" . | nindent 6 }}
      {{- if not $hosted }}
      # The CNI and cluster DNS may both be waiting for hyperccm.
      hostNetwork: true
      {{- end }}
      dnsPolicy: {{ .Values.dnsPolicy | default (ternary "Default" "ClusterFirst" (empty $hosted)) }}
      {{- with .Values.dnsConfig }}
      dnsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $aliases := .Values.hostAliases | default list }}
      {{- $apiServer := .Values.apiServer.host }}
      {{- if include "hyperccm.apiServerIsLocal" . }}
      # Every API server's certificate has this name. kubeadm's has no loopback address.
      {{- $aliases = append $aliases (dict "ip" (replace "localhost" "127.0.0.1" $apiServer) "hostnames" (list "kubernetes.default.svc")) }}
      {{- $apiServer = "kubernetes.default.svc" }}
      {{- end }}
      {{- with $aliases }}
      hostAliases:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName | default (ternary "system-cluster-critical" "" (empty $hosted)) }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector:
        {{- merge (deepCopy .Values.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      tolerations:
        {{- if not $hosted }}
        {{- include "hyperccm.tolerations" . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraTolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        # Only hyperccm can clear up after a dead Node, so it leaves one soon. A Node that waits for its CNI gets longer.
        - { operator: Exists, key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 30 }
        - { operator: Exists, key: node.kubernetes.io/not-ready, effect: NoExecute, tolerationSeconds: 120 }
      affinity:
        {{- if .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml .Values.nodeAffinity | nindent 10 }}
        {{- else if not $hosted }}
        nodeAffinity:
          {{- include "hyperccm.onControlPlane" . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "hyperccm.selector" . | fromYaml)) }}
          {{- if $hosted }}
          preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm: {{ toJson $apart }} }]
          {{- else }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- end }}
      securityContext:
        {{- $security := dict "runAsNonRoot" (empty $config.hostPath) "runAsUser" (ternary 65532 0 (empty $config.hostPath)) }}
        {{- $security = merge $security (dict "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault")) }}
        {{- range $key, $value := .Values.podSecurityContext }}
        {{- $_ := set $security $key $value }}
        {{- end }}
        {{- toYaml $security | nindent 8 }}
      containers:
        - name: hyperccm
          image: {{ include "hyperccm.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --cloud-config=/etc/hyperccm/cloud-config
            - --secure-port={{ .Values.port }}
            - --v={{ .Values.logLevel }}
            {{- with .Values.provider }}
            - --cloud-provider={{ . }}
            {{- end }}
            {{- with .Values.clusterName | default (dig "cattle" "clusterName" "" (.Values.global | default dict)) }}
            - {{ printf "--cluster-name=%v" . | quote }}
            {{- end }}
            {{- with .Values.controllers }}
            - {{ printf "--controllers=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.useServiceAccountCredentials }}
            - --use-service-account-credentials
            {{- end }}
            {{- if $hosted }}
            - --kubeconfig=/etc/guest/kubeconfig
            {{- end }}
            {{- if include "hyperccm.asksHostingCluster" . }}
            - --authentication-kubeconfig=/etc/hosting/kubeconfig
            - --authorization-kubeconfig=/etc/hosting/kubeconfig
            - --authentication-skip-lookup
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with $apiServer }}
            - { name: KUBERNETES_SERVICE_HOST, value: {{ quote . }} }
            - { name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.apiServer.port }} }
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: https, containerPort: {{ .Values.port }} }
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          # An outage of the platform fails no probe: a restart would not end it.
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            periodSeconds: 5
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cloud-config, mountPath: /etc/hyperccm{{ if $config.hostPath }}/cloud-config{{ end }}, readOnly: true }
            {{- if $hosted }}
            - { name: guest, mountPath: /etc/guest, readOnly: true }
            {{- end }}
            {{- if include "hyperccm.asksHostingCluster" . }}
            - { name: hosting, mountPath: /etc/hosting, readOnly: true }
            {{- end }}
            {{- range $i, $name := .Values.credentialSecrets }}
            - { name: credentials-{{ $i }}, mountPath: {{ printf "/etc/hyperccm-secrets/%s" $name | quote }}, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cloud-config
          {{- if $config.hostPath }}
          hostPath: { path: {{ quote $config.hostPath }}, type: File }
          {{- else if $config.existingConfigMap }}
          configMap:
            name: {{ quote $config.existingConfigMap }}
            items: [{ key: {{ quote $config.key }}, path: cloud-config }]
          {{- else }}
          secret:
            secretName: {{ $config.existingSecret | default (include "hyperccm.name" .) | quote }}
            items: [{ key: {{ quote $config.key }}, path: cloud-config }]
          {{- end }}
        {{- if $hosted }}
        - name: guest
          secret:
            secretName: {{ quote $hosted }}
            items: [{ key: {{ quote .Values.hosted.kubeconfigKey }}, path: kubeconfig }]
        {{- end }}
        {{- if include "hyperccm.asksHostingCluster" . }}
        - { name: hosting, configMap: { name: {{ include "hyperccm.name" . | quote }} } }
        {{- end }}
        {{- range $i, $name := .Values.credentialSecrets }}
        - { name: credentials-{{ $i }}, secret: { secretName: {{ quote $name }} } }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
