# A job that uses its node's daemon. First: kubectl label namespace NAMESPACE gcscache-client=true
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {cloud.google.com/gke-ephemeral-storage-local-ssd: "true"}
      containers:
        - name: train
          # With gcscache installed in it, as Dockerfile.vertex does.
          image: registry.example/trainer:1
          command: [gcscache, run, --daemon, "http://gcscache.gcscache.svc:7427", --wait, 60s, --]
          args: [python, train.py]
          resources:
            limits: {nvidia.com/gpu: 1}
