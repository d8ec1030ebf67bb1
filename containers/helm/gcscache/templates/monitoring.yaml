{{- $monitoring := .Values.monitoring }}
{{- $isGke := eq $monitoring.system "gke" }}
{{- $api := ternary "monitoring.googleapis.com/v1" "monitoring.coreos.com/v1" $isGke }}
{{- if ne $monitoring.system "none" }}
apiVersion: {{ $api }}
kind: {{ ternary "PodMonitoring" "PodMonitor" $isGke }}
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "gcscache.selector" . | nindent 6 }}
  {{- if not $isGke }}
  # The job is named after the release, as on GKE, so that alerts tell one group from another.
  jobLabel: app.kubernetes.io/instance
  {{- end }}
  {{ ternary "endpoints" "podMetricsEndpoints" $isGke }}:
    - {port: http, path: /_gcscache/metrics, interval: 30s}
{{- with $monitoring.alerts }}
---
apiVersion: {{ $api }}
kind: {{ ternary "Rules" "PrometheusRule" $isGke }}
metadata:
  name: {{ $.Release.Name }}
  {{- include "gcscache.metadata" $ | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- replace `job="gcscache"` (printf "job=%q" $.Release.Name) . | nindent 2 }}
{{- end }}
{{- else if $monitoring.alerts }}
{{- fail "monitoring.alerts needs monitoring.system" }}
{{- end }}
{{- with $monitoring.dashboard }}
---
# Grafana's sidecar loads the ConfigMaps that have this label.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard
  {{- include "gcscache.metadata" $ | nindent 2 }}
    grafana_dashboard: "1"
data:
  gcscache.json: {{ toJson . }}
{{- end }}
