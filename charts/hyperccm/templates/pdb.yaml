{{- /* With --reuse-values, an upgrade from an older chart lacks this section. */}}
{{- if and (include "hyperccm.enabled" .) (dig "enabled" true (.Values.podDisruptionBudget | default dict)) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hyperccm.metadata" (dict "root" .) | nindent 2 }}
spec:
  # This lets a lone replica be drained, and keeps two from going at once.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "hyperccm.selector" . | nindent 6 }}
{{- end }}
