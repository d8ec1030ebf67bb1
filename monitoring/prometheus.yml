# For a Prometheus on the daemon's own machine.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gcscache
    scrape_interval: 15s
    metrics_path: /_gcscache/metrics
    static_configs:
      - targets: ["127.0.0.1:7427"]
