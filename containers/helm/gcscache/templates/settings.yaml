apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
data:
  gcscache.conf: |
    {{- include "gcscache.conf" . | nindent 4 }}
