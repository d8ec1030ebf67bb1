# docs/kubernetes.md explains these.

image:
  # Required. Build it from containers/Dockerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# The daemon's settings, by the names in docs/settings.md. Keep cache-size and memory below the resources.
settings:
  cache-size: 280G
  memory: 4G
  workers: 8
  credentials: metadata
  # The private ranges that GKE gives to pods. Narrow this to your cluster's, or add that if it is a public one.
  allow-from: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 198.18.0.0/15, 240.0.0.0/4]

# Rules by name, such as `datasets: {prefix: "gs://ml-training/datasets/", metadata-ttl: forever}`.
rules: {}

peers:
  # Whether the nodes share one cache.
  enabled: true
  # A Secret of your own, whose key `secret` has one secret on each line. If empty, the chart makes one and keeps it.
  existingSecret: ""

# Each release keeps its cache below this directory of the node, where it outlives a pod. This one is on GKE's Local SSD.
hostPath: /mnt/stateful_partition/kube-ephemeral-ssd/gcscache

# Labels that a node must have. A group should stay in one zone: add topology.kubernetes.io/zone if yours do not.
nodeSelector:
  cloud.google.com/gke-ephemeral-storage-local-ssd: "true"

# Every taint, because a job may run on any of these nodes: GPU, TPU, arm64, queued provisioning or your own.
tolerations:
  - {operator: Exists}

priorityClassName: ""

resources:
  # The kubelet does not count a hostPath as the pod's. The request only keeps other pods from being promised its space.
  requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 300Gi}
  limits: {memory: 6Gi}

# How many nodes a rollout restarts at once: a number or a percentage.
maxUnavailable: 1

mount:
  # Whether a privileged pod on each node shows the objects as read-only files.
  enabled: false
  # gs://BUCKET or gs://BUCKET/PREFIX. If empty, every bucket is there by its name.
  url: ""
  # The files are in the folder gcs of this directory of the node. Each release needs its own.
  hostPath: /var/lib/gcscache-mount
  resources:
    requests: {cpu: "1", memory: 512Mi}

serviceAccount:
  annotations: {}

networkPolicy:
  enabled: true
  # Who may read and write as the daemon's identity, in the form of a NetworkPolicy's `from`.
  clients:
    - namespaceSelector:
        matchLabels: {gcscache-client: "true"}

monitoring:
  # What scrapes the pods: none, prometheus-operator or gke (Managed Service for Prometheus).
  system: none
  # The namespace of the scrapers. The NetworkPolicy lets it in, so it can use the daemon's identity too.
  namespace: ""
  # Labels by which a Prometheus selects its monitors and rules.
  labels: {}
  # --set-file monitoring.alerts=monitoring/alerts.yml
  alerts: ""
  # --set-file monitoring.dashboard=monitoring/dashboard.json
  dashboard: ""

clusterDomain: cluster.local
