{{- with .Values.cloudConfig }}
{{- if ne (len (compact (list .inline .existingSecret .hostPath))) 1 }}
{{- fail "set exactly one of cloudConfig.inline, cloudConfig.existingSecret and cloudConfig.hostPath" }}
{{- end }}
{{- if .inline }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hyperccm.metadata" $ | nindent 2 }}
data:
  {{ quote .key }}: {{ b64enc .inline }}
{{- end }}
{{- end }}
