# Takes a client to the daemon on its own node.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  selector:
    {{- include "gcscache.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 7427, targetPort: http}
