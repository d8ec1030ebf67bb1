{{- if .Values.mount.enabled }}
# A pod of its own, so that the mount outlives the daemon's rollouts.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-mount
  {{- include "gcscache.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gcscache.mountSelector" . | nindent 6 }}
  # A new pod is a new mount, and the files that jobs have open would fail.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        {{- include "gcscache.mountSelector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # To tell which pod a read is for, and whether its reader has been interrupted.
      hostPID: true
      {{- include "gcscache.placement" . | nindent 6 }}
      containers:
        - name: mount
          image: {{ include "gcscache.image" . | quote }}
          # mkdir fails on the dead mount of a container that was killed, which gcscache then removes.
          command: [sh, -c, 'mkdir -p /host/gcs; exec gcscache "$@" /host/gcs', sh]
          args:
            - mount
            - --daemon=http://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:7427
            - --allow-other
            - --wait=10m
            - --patience=5m
            {{- with .Values.mount.url }}
            - {{ replace "$" "$$" . | quote }}
            {{- end }}
          resources: {{ toJson .Values.mount.resources }}
          # Only a privileged container may pass its mounts on to the node.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: Bidirectional}
      volumes:
        - name: host
          hostPath: {path: {{ quote .Values.mount.hostPath }}, type: DirectoryOrCreate}
{{- end }}
