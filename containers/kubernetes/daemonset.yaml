# One daemon on each node, which lends one identity to the pods that the NetworkPolicy lets in.
apiVersion: v1
kind: Namespace
metadata:
  name: gcscache
---
# Give it access to the buckets through Workload Identity Federation.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcscache
  namespace: gcscache
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gcscache
  namespace: gcscache
data:
  gcscache.conf: |
    listen = 0.0.0.0:7427
    # The private ranges that GKE gives to pods. Narrow this to your cluster's, or add that if it is a public one.
    allow-from = 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 198.18.0.0/15, 240.0.0.0/4
    allow-host = gcscache, gcscache.gcscache, gcscache.gcscache.svc, gcscache.gcscache.svc.cluster.local
    credentials = metadata
    cache-dir = /cache/gcscache
    state-dir = /cache/state
    # Both below the pod's limits.
    cache-size = 280G
    memory = 4G
    workers = 8
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gcscache
  namespace: gcscache
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gcscache}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gcscache}
    spec:
      serviceAccountName: gcscache
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      # On these nodes of GKE, an emptyDir is on Local SSD.
      nodeSelector: {cloud.google.com/gke-ephemeral-storage-local-ssd: "true"}
      # Every taint, because a job may run on any of these nodes: GPU, TPU, arm64, queued provisioning or your own.
      tolerations:
        - {operator: Exists}
      containers:
        - name: gcscache
          image: registry.example/gcscache:0.1.0
          args: [serve, --config, /etc/gcscache/gcscache.conf]
          ports:
            - {name: http, containerPort: 7427}
          # The probes run in the pod. An HTTP probe may come from outside allow-from, as on GKE Dataplane V2.
          readinessProbe:
            exec: {command: [gcscache, env, --require]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [gcscache, env, --require]}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 300Gi}
            limits: {memory: 6Gi, ephemeral-storage: 300Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: settings, mountPath: /etc/gcscache, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: settings, configMap: {name: gcscache}}
---
apiVersion: v1
kind: Service
metadata:
  name: gcscache
  namespace: gcscache
spec:
  internalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: gcscache}
  ports:
    - {name: http, port: 7427, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gcscache
  namespace: gcscache
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gcscache}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {gcscache-client: "true"}
      ports:
        - {port: 7427}
