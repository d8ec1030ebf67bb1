# A job with a daemon of its own, which acts under the pod's identity. Needs Kubernetes 1.29 or later.
# The variables are what `gcscache env` prints.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gcscache-clients
data:
  STORAGE_EMULATOR_HOST: "http://127.0.0.1:7427"
  DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA: "true"
  LITDATA_ASYNC_CHUNK_PREFETCH: "0"
  GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT: "false"
  EPATH_USE_TF: "0"
  CLOUD_STORAGE_EMULATOR_ENDPOINT: "http://127.0.0.1:7427"
  TENSORSTORE_GCS_HTTP_URL: "http://127.0.0.1:7427"
  GOOGLE_BASE_URL: "http://127.0.0.1:7427"
  CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE: "http://127.0.0.1:7427/storage/v1/"
  RCLONE_GCS_ENDPOINT: "http://127.0.0.1:7427/storage/v1/"
  GOPEN_REWRITE: 'gs://(?!.*([][\s%?#*{}]|/\.\.?/))=http://127.0.0.1:7427/'
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-with-sidecar
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: trainer
      terminationGracePeriodSeconds: 120
      nodeSelector: {cloud.google.com/gke-ephemeral-storage-local-ssd: "true"}
      initContainers:
        - name: gcscache
          image: registry.example/gcscache:0.1.0
          # This makes it a sidecar, which starts before the job and stops after it.
          restartPolicy: Always
          args: [serve, --cache-dir=/cache/gcscache, --state-dir=/cache/state, --cache-size=280G, --memory=4G]
          # The daemon listens on loopback only, where an HTTP probe cannot reach it.
          startupProbe:
            exec: {command: [gcscache, env, --require]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 300Gi}
            # An ephemeral-storage limit would bind the whole pod, so the volume has a sizeLimit instead.
            limits: {memory: 6Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      containers:
        - name: train
          image: registry.example/trainer:1
          command: [python, train.py]
          envFrom:
            - configMapRef: {name: gcscache-clients}
          resources:
            limits: {nvidia.com/gpu: 1}
      volumes:
        - {name: cache, emptyDir: {sizeLimit: 300Gi}}
