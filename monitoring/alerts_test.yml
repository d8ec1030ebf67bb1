# promtool test rules monitoring/alerts_test.yml
# In each case the instance "bad" must raise the alert, and "good" must not. Samples are a minute apart.
rule_files:
  - alerts.yml

tests:
  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="gcscache",instance="bad"}', values: 1 0 0 0 0}
      - {series: 'up{job="gcscache",instance="good"}', values: 1 1 1 1 0}
    alert_rule_test:
      - alertname: GcscacheDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: gcscache, instance: bad, severity: critical}
            exp_annotations:
              summary: bad does not answer, so its jobs cannot read. See journalctl -u gcscache.

  - name: waiting adds up over buckets, and a short cold epoch is not starvation
    interval: 1m
    input_series:
      - {series: 'gcscache_usage_wait_seconds_total{instance="bad",bucket="a"}', values: 0+90x40}
      - {series: 'gcscache_usage_wait_seconds_total{instance="bad",bucket="b"}', values: 0+90x40}
      - {series: 'gcscache_usage_wait_seconds_total{instance="good",bucket="a"}', values: 0+480x20 9606+6x20}
    alert_rule_test:
      - {alertname: GcscacheLoadersStarved, eval_time: 20m}
      - alertname: GcscacheLoadersStarved
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: On bad, 3.0 reads are waiting on average. Run gcscache doctor.

  - name: a disk that keeps dropping out counts, and one that recovers does not
    interval: 1m
    input_series:
      - {series: 'gcscache_disks_degraded{instance="bad"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1}
      - {series: 'gcscache_disks_degraded{instance="good"}', values: 1 0x12}
    alert_rule_test:
      - alertname: GcscacheDiskDegraded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: A cache disk of bad is out of service. gcscache status names it.

  - name: failures matter only while no token comes
    interval: 1m
    input_series:
      - {series: 'gcscache_token_failures_total{instance="bad"}', values: 0+2x12}
      - {series: 'gcscache_token_refreshes_total{instance="bad"}', values: 1+0x12}
      - {series: 'gcscache_token_failures_total{instance="good"}', values: 0+2x12}
      - {series: 'gcscache_token_refreshes_total{instance="good"}', values: 1+0x9 2 2 2}
    alert_rule_test:
      - alertname: GcscacheCredentialsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad cannot get an access token. Its log says why.

  - name: errors and cut downloads count together, and an idle daemon is healthy
    interval: 1m
    input_series:
      - {series: 'gcscache_requests_total{instance="bad"}', values: 0+1000x15}
      - {series: 'gcscache_requests_failed_total{instance="bad"}', values: 0+8x15}
      - {series: 'gcscache_reads_cut_total{instance="bad"}', values: 0+7x15}
      - {series: 'gcscache_requests_total{instance="good"}', values: 9+0x15}
      - {series: 'gcscache_requests_failed_total{instance="good"}', values: 9+0x15}
      - {series: 'gcscache_reads_cut_total{instance="good"}', values: 0+0x15}
    alert_rule_test:
      - alertname: GcscacheRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 1.5% of the requests to bad fail. Its log says why.

  - name: only new damage counts
    interval: 1m
    input_series:
      - {series: 'gcscache_disk_checksum_errors_total{instance="bad"}', values: 0 0 1 1}
      - {series: 'gcscache_disk_checksum_errors_total{instance="good"}', values: 5 5 5 5}
    alert_rule_test:
      - alertname: GcscacheDiskDamaged
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: A disk of bad returned damaged data, which was fetched again. Check the disk.

  - name: one lost member of many is no fault, nor is having no peers
    interval: 1m
    input_series:
      - {series: 'gcscache_peer_members{instance="bad"}', values: 8+0x20}
      - {series: 'gcscache_peer_members_down{instance="bad"}', values: 4+0x20}
      - {series: 'gcscache_peer_members{instance="good"}', values: 8+0x20}
      - {series: 'gcscache_peer_members_down{instance="good"}', values: 1+0x20}
      - {series: 'gcscache_peer_members{instance="alone"}', values: 0+0x20}
      - {series: 'gcscache_peer_members_down{instance="alone"}', values: 0+0x20}
    alert_rule_test:
      - alertname: GcscachePeersUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad cannot reach 50% of its group. Run gcscache doctor.

  - name: a refusal that ends with a rollout does not count
    interval: 1m
    input_series:
      - {series: 'gcscache_peer_members_refused{instance="bad"}', values: 2+0x20}
      - {series: 'gcscache_peer_members_refused{instance="good"}', values: 2+0x9 0+0x10}
    alert_rule_test:
      - alertname: GcscachePeersRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad shares nothing with 2 of its members. gcscache status says why.

  - name: lists are compared within a job, and a daemon without peers has none
    interval: 1m
    input_series:
      - {series: 'gcscache_peer_members{job="bad",instance="a"}', values: 2+0x35}
      - {series: 'gcscache_peer_list_hash{job="bad",instance="a"}', values: 4000000000+0x35}
      - {series: 'gcscache_peer_members{job="bad",instance="b"}', values: 3+0x35}
      - {series: 'gcscache_peer_list_hash{job="bad",instance="b"}', values: 4000000001+0x35}
      - {series: 'gcscache_peer_members{job="good",instance="c"}', values: 2+0x35}
      - {series: 'gcscache_peer_list_hash{job="good",instance="c"}', values: 7+0x35}
      - {series: 'gcscache_peer_members{job="good",instance="d"}', values: 2+0x35}
      - {series: 'gcscache_peer_list_hash{job="good",instance="d"}', values: 8+0x9 7+0x25}
      - {series: 'gcscache_peer_members{job="good",instance="alone"}', values: 0+0x35}
      - {series: 'gcscache_peer_list_hash{job="good",instance="alone"}', values: 0+0x35}
    alert_rule_test:
      - alertname: GcscachePeerListsDiffer
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The nodes of bad have 2 different lists of members. Compare their gcscache status.
