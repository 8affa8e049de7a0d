{{- $hosted := .Values.hosted.kubeconfigSecret -}}
{{- $config := .Values.cloudConfig -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hyperccm.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "hyperccm.selector" . | nindent 6 }}
  # A lone server has no room for a second Pod on the same port.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    metadata:
      labels:
        {{- merge (include "hyperccm.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/cloud-config" (include "hyperccm.cloudConfig" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "hyperccm.name" . }}
      automountServiceAccountToken: true
      {{- include "hyperccm.pullSecrets" . | nindent 6 }}
      {{- if not $hosted }}
      # The CNI and cluster DNS may both be waiting for hyperccm.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-cluster-critical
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
      affinity:
        {{- if .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml .Values.nodeAffinity | nindent 10 }}
        {{- else if not $hosted }}
        # The label's value is "true" under RKE2 and "" under kubeadm.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "hyperccm.selector" . | nindent 18 }}
      securityContext:
        runAsNonRoot: {{ empty $config.hostPath }}
        runAsUser: {{ ternary 65532 0 (empty $config.hostPath) }}
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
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
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with .Values.apiServer.host }}
            - { name: KUBERNETES_SERVICE_HOST, value: {{ quote . }} }
            - { name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.apiServer.port }} }
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: https, containerPort: {{ .Values.port }} }
          # An outage of the platform fails no probe: a restart would not cure it.
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            initialDelaySeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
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
        {{- range $i, $name := .Values.credentialSecrets }}
        - { name: credentials-{{ $i }}, secret: { secretName: {{ quote $name }} } }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
