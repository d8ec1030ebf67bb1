groups:
  - name: gcscache
    rules:
      - alert: GcscacheDown
        expr: up{job="gcscache"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its jobs cannot read. See journalctl -u gcscache."

      # Seconds waited per second is the number of reads that are stalled, on average.
      - alert: GcscacheLoadersStarved
        expr: sum by (job, instance) (rate(gcscache_usage_wait_seconds_total[5m])) > 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'On {{ $labels.instance }}, {{ printf "%.1f" $value }} reads are waiting on average. Run gcscache doctor.'

      - alert: GcscacheDiskDegraded
        expr: max_over_time(gcscache_disks_degraded[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A cache disk of {{ $labels.instance }} is out of service. gcscache status names it."

      - alert: GcscacheCredentialsFailing
        expr: increase(gcscache_token_failures_total[5m]) > 0 and increase(gcscache_token_refreshes_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot get an access token. Its log says why."

      - alert: GcscacheRequestsFailing
        expr: |
          (rate(gcscache_requests_failed_total[5m]) + rate(gcscache_reads_cut_total[5m]))
            / rate(gcscache_requests_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of the requests to {{ $labels.instance }} fail. Its log says why."

      - alert: GcscacheDiskDamaged
        expr: increase(gcscache_disk_checksum_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A disk of {{ $labels.instance }} returned damaged data, which was fetched again. Check the disk."

      # A few members that are away cost a few misses, and are everyday life on Spot VMs.
      - alert: GcscachePeersUnreachable
        expr: gcscache_peer_members_down / gcscache_peer_members > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ humanizePercentage $value }} of its group. Run gcscache doctor."

      - alert: GcscachePeersRefused
        expr: gcscache_peer_members_refused > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} shares nothing with {{ $value }} of its members. gcscache status says why."

      # Scrape each group as a job of its own.
      - alert: GcscachePeerListsDiffer
        expr: |
          count by (job) (count_values by (job) ("hash", gcscache_peer_list_hash and gcscache_peer_members > 0)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.job }} have {{ $value }} different lists of members. Compare their gcscache status."
