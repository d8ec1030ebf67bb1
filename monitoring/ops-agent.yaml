# Merge into /etc/google-cloud-ops-agent/config.yaml.
metrics:
  receivers:
    gcscache:
      type: prometheus
      config:
        scrape_configs:
          - job_name: gcscache
            scrape_interval: 30s
            metrics_path: /_gcscache/metrics
            static_configs:
              - targets: ["127.0.0.1:7427"]
  service:
    pipelines:
      gcscache:
        receivers: [gcscache]

logging:
  receivers:
    gcscache_access:
      type: files
      include_paths: [/var/log/gcscache/access.log]
  processors:
    gcscache_json:
      type: parse_json
  service:
    pipelines:
      gcscache_access:
        receivers: [gcscache_access]
        processors: [gcscache_json]
