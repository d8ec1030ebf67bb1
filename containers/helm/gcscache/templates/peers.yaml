{{- if .Values.peers.enabled }}
# Its addresses in DNS are the list of members.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-peers
  {{- include "gcscache.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A pod that fails a probe stays a member. The daemons notice a dead peer sooner themselves.
  publishNotReadyAddresses: true
  selector:
    {{- include "gcscache.selector" . | nindent 4 }}
  ports:
    - {name: peers, port: 7428, targetPort: peers}
{{- if not .Values.peers.existingSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-peers") }}
---
# An upgrade keeps the secret, or old and new pods would refuse each other during the rollout.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-peers
  {{- include "gcscache.metadata" . | nindent 2 }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}
{{- end }}
