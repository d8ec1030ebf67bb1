{{- define "gcscache.selector" -}}
app.kubernetes.io/name: gcscache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gcscache.mountSelector" -}}
app.kubernetes.io/name: gcscache-mount
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The part of a pod's spec that the daemon and the mount share. */}}
{{- define "gcscache.placement" -}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector:
  {{- range $label, $value := .Values.nodeSelector }}
  {{- if not (kindIs "invalid" $value) }}
  {{ $label }}: {{ quote $value }}
  {{- end }}
  {{- end }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* The rest of an object's metadata, after its name. It ends in the labels, so that more can follow. */}}
{{- define "gcscache.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gcscache.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gcscache.image" -}}
{{ required "set image.repository to an image built from containers/Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* A map as lines of the settings file. A list repeats its setting. */}}
{{- define "gcscache.lines" -}}
{{- range $name, $values := . }}
{{- range kindIs "slice" $values | ternary $values (list $values) }}
{{- if kindIs "string" . }}
{{ $name }} = "{{ . }}"
{{- else if not (kindIs "invalid" .) }}
{{ $name }} = {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gcscache.conf" -}}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace -}}
listen = 0.0.0.0:7427
allow-host = {{ .Release.Name }}, {{ $service }}, {{ $service }}.svc, {{ $service }}.svc.{{ .Values.clusterDomain }}
cache-dir = /cache/gcscache
state-dir = /cache/state
{{- if .Values.peers.enabled }}
peers = dns:{{ .Release.Name }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}.
peer-secret-file = /etc/gcscache-peers/secret
{{- end }}
{{- include "gcscache.lines" .Values.settings }}
{{- range $name, $rule := .Values.rules }}

[rule {{ $name }}]
{{- include "gcscache.lines" $rule }}
{{- end }}
{{- end }}
