{{- if include "hyperccm.enabled" . }}
{{- $name := include "hyperccm.name" . }}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hyperccm.metadata" (dict "root" .) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "hyperccm.selector" . | nindent 4 }}
  ports:
    - { name: https, port: {{ .Values.port }}, targetPort: https }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hyperccm.metadata" (dict "root" . "more" .Values.metrics.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "hyperccm.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # hyperccm makes its own certificate at each start.
      tlsConfig: { insecureSkipVerify: true }
{{- end }}
{{- if include "hyperccm.asksHostingCluster" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hyperccm.metadata" (dict "root" .) | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: hosting
    contexts: [{ name: hosting, context: { cluster: hosting, user: pod } }]
    clusters:
      - name: hosting
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: pod
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hyperccm.metadata" (dict "root" . "name" (printf "%s-dashboard" $name) "own" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  hyperccm.json: {{ .Files.Get "dashboards/hyperccm.json" | toJson }}
{{- end }}
{{- if .Values.metrics.alerts }}
{{- $own := printf `namespace="%s",service="%s"` .Release.Namespace $name }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "hyperccm.metadata" (dict "root" . "more" .Values.metrics.labels) | nindent 2 }}
spec:
  groups:
    - name: hyperccm
      rules:
        - alert: HyperccmDown
          expr: absent(up{ {{- $own -}} } == 1)
          for: 5m
          labels: { severity: critical }
          annotations: { summary: "No replica of hyperccm answers, so new Nodes stay tainted. `hyperccm check` says why." }
        - alert: HyperccmNoLeader
          expr: max(leader_election_master_status{ {{- $own -}} }) == 0
          for: 5m
          labels: { severity: critical }
          annotations: { summary: "No replica of hyperccm holds the lease, so nothing is being done. `hyperccm check` shows who does." }
        - alert: HyperccmNodeProblem
          expr: max by (reason) (hyperccm_node_problems{ {{- $own }},reason!="HostInMaintenance"}) > 0
          for: 15m
          labels: { severity: warning }
          annotations: { summary: "Nodes have the VMProblem condition. `hyperccm nodes` says which, and why." }
        - alert: HyperccmServicesFailing
          expr: max by (reason) (hyperccm_service_problems{ {{- $own }},reason!="LoadBalancerWarning"}) > 0
          for: 10m
          labels: { severity: warning }
          annotations: { summary: "LoadBalancer Services get no address or no traffic. `hyperccm services` says which, and why." }
        - alert: HyperccmNodesWaiting
          expr: max(hyperccm_nodes_waiting{ {{- $own -}} }) > 0
          for: 10m
          labels: { severity: warning }
          annotations: { summary: "Nodes cannot be initialised. `hyperccm nodes` says why." }
        - alert: HyperccmPlatformUnreadable
          expr: max by (backend, scope) (hyperccm_inventory_age_seconds{ {{- $own -}} }) > 600
          labels: { severity: warning }
          annotations: { summary: "The platform cannot be read. `hyperccm check` says why." }
        - alert: HyperccmConfigNotInForce
          expr: max by (reason) (hyperccm_config_not_in_force{ {{- $own -}} }) > 0
          for: 10m
          labels: { severity: warning }
          annotations: { summary: "A change to the cloud-config has not taken effect. The log says why." }
        - alert: HyperccmHostUnreachable
          expr: max by (backend, scope, host) (hyperccm_host_state{ {{- $own }},state=~"Unreachable|Fenced"}) > 0
          for: 2m
          labels: { severity: critical }
          annotations: { summary: "A physical host does not answer. If it is dead, `hyperccm hosts --declare-dead` moves its Pods." }
        - alert: HyperccmFailover
          expr: sum by (backend) (increase(hyperccm_failovers_total{ {{- $own -}} }[15m])) > 0
          labels: { severity: info }
          annotations: { summary: "A Node was taken out of service, as its VM was off. Its Events give the evidence." }
        - alert: HyperccmFenced
          expr: sum by (backend) (increase(hyperccm_fence_calls_total{ {{- $own }},power="off",result="ok"}[15m])) > 0
          labels: { severity: warning }
          annotations: { summary: "A VM was powered off, as its kubelet was silent. Find out why it hung." }
        - alert: HyperccmFenceFailing
          expr: max(hyperccm_node_problems{ {{- $own }},reason="FenceFailed"}) > 0
          for: 2m
          labels: { severity: critical }
          annotations: { summary: "A VM cannot be powered off, or on again. Its Node's VMProblem condition says why." }
        - alert: HyperccmDeletionRefused
          expr: max by (backend, reason) (hyperccm_nodes_kept{ {{- $own -}} }) > 0
          labels: { severity: info }
          annotations: { summary: "A Node whose VM cannot be seen is being kept. Its VMProblem condition says why." }
{{- end }}
{{- end }}
