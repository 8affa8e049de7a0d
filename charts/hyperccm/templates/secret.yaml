{{- with and (include "hyperccm.enabled" .) .Values.cloudConfig }}
{{- if ne (len (compact (list .inline .existingSecret .existingConfigMap .hostPath .backends))) 1 }}
{{- fail "set exactly one of cloudConfig.inline, cloudConfig.existingSecret, cloudConfig.existingConfigMap, cloudConfig.hostPath and cloudConfig.backends" }}
{{- end }}
{{- if and (or .nodes .servicesBackend) (not .backends) }}
{{- fail "cloudConfig.nodes and cloudConfig.servicesBackend need cloudConfig.backends; otherwise put them into the cloud-config" }}
{{- end }}
{{- if or .inline .backends }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hyperccm.metadata" (dict "root" $) | nindent 2 }}
data:
  {{ quote .key }}: {{ include "hyperccm.cloudConfig" $ | b64enc }}
{{- end }}
{{- end }}
