# Give it access to the buckets through Workload Identity Federation. It needs none to Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
