{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gcscache.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7427}]
      from:
        {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
        {{- if .Values.mount.enabled }}
        - podSelector:
            matchLabels:
              {{- include "gcscache.mountSelector" . | nindent 14 }}
        {{- end }}
        {{- if ne .Values.monitoring.system "none" }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ required "set monitoring.namespace to that of the scrapers" .Values.monitoring.namespace | quote }}
        {{- end }}
    {{- if .Values.peers.enabled }}
    - ports: [{port: 7428}]
      from:
        - podSelector:
            matchLabels:
              {{- include "gcscache.selector" . | nindent 14 }}
    {{- end }}
{{- end }}
