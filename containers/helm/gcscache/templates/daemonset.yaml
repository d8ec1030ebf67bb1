apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  {{- include "gcscache.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gcscache.selector" . | nindent 6 }}
  updateStrategy:
    # No surge: a node's old pod has to let go of the cache before the new one can open it.
    rollingUpdate: {maxUnavailable: {{ .Values.maxUnavailable }}, maxSurge: 0}
  # Time for the other members to find a new pod in DNS, before the next one goes.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        {{- include "gcscache.selector" . | nindent 8 }}
      annotations:
        # New settings start a rollout.
        checksum/settings: {{ include "gcscache.conf" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      {{- include "gcscache.placement" . | nindent 6 }}
      securityContext:
        fsGroup: 7427
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes a hostPath for root, and fsGroup does not apply to it.
        - name: own-cache
          image: {{ include "gcscache.image" . | quote }}
          command: [chown, "7427:7427", /cache]
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      containers:
        - name: gcscache
          image: {{ include "gcscache.image" . | quote }}
          args: [serve, --config, /etc/gcscache/gcscache.conf]
          env:
            # Ownership goes by the node's name, which stays when the pod and its address change.
            - name: GCSCACHE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: http, containerPort: 7427}
            {{- if .Values.peers.enabled }}
            - {name: peers, containerPort: 7428}
            {{- end }}
          # The probes run in the pod. An HTTP probe may come from outside allow-from, as on GKE Dataplane V2.
          readinessProbe:
            exec: {command: [gcscache, env, --require]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [gcscache, env, --require]}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: settings, mountPath: /etc/gcscache, readOnly: true}
            {{- if .Values.peers.enabled }}
            - {name: peers, mountPath: /etc/gcscache-peers, readOnly: true}
            {{- end }}
      volumes:
        - name: cache
          hostPath:
            path: {{ printf "%s/%s/%s" .Values.hostPath .Release.Namespace .Release.Name | clean | quote }}
            type: DirectoryOrCreate
        - name: settings
          configMap: {name: {{ .Release.Name }}}
        {{- if .Values.peers.enabled }}
        - name: peers
          secret:
            secretName: {{ .Values.peers.existingSecret | default (print .Release.Name "-peers") | quote }}
            defaultMode: 288 # 0440
        {{- end }}
