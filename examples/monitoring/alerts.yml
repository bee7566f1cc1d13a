# Prometheus rules for the metrics of queries.yml. The two limits of 100 ms are a starting point:
# set them to what your clients can bear.
groups:
  - name: walspeed
    rules:
      - alert: WalspeedNotDurable
        expr: walspeed_engine_durable == 0
        labels: {severity: critical}
        annotations:
          summary: "A crash of {{ $labels.instance }} would lose commits"
          description: Turn fsync on, and walspeed.pmem_emulation off.

      - alert: WalspeedEngineNotInUse
        expr: walspeed_engine_info{engine="stock"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "PostgreSQL's own code writes WAL on {{ $labels.instance }}"
          description: Commits are durable, but may be slower. engine_reason in pg_stat_walspeed says why.

      # Only servers that had the metrics count, so that stock servers in the same fleet raise nothing.
      - alert: WalspeedMetricsGone
        expr: |
          pg_up == 1
          and on (job, instance) max_over_time(walspeed_engine_info[1d])
          unless on (job, instance) walspeed_engine_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is up, but no longer reports walspeed's metrics"
          description: It may be running stock PostgreSQL, or have lost the extension. Read the exporter's log.

      - alert: WalspeedWorkerDown
        expr: walspeed_worker_running == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The walspeed worker of {{ $labels.instance }} keeps exiting"
          description: Sessions do its work meanwhile. Read last_error in pg_stat_walspeed, and the server's log.

      - alert: WalspeedBackgroundError
        expr: increase(walspeed_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Work in the background has failed on {{ $labels.instance }}"
          description: Read last_error in pg_stat_walspeed. Most often, the volume of pg_wal is nearly full.

      # A standby fills its ring by design.
      - alert: WalspeedRingFilling
        expr: |
          walspeed_ring_used_bytes / walspeed_ring_size_bytes > 0.5
          and on (job, instance, server) walspeed_engine_in_recovery == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The ring of {{ $labels.instance }} is over half full"
          description: The volume of pg_wal is not keeping up, and commits will wait once the ring is full.

      - alert: WalspeedStalls
        expr: rate(walspeed_stall_seconds_total[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "WAL on {{ $labels.instance }} keeps waiting for segments or for room in the ring"
          description: Read pg_walspeed_advice.

      - alert: WalspeedSlowCommits
        expr: histogram_quantile(0.99, rate(walspeed_commit_wait_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} waits {{ $value | humanizeDuration }} for WAL"
          description: Read pg_walspeed_advice.

      # The finding stands while the server is idle, and then hurts nobody.
      - alert: WalspeedVolumeAtCap
        expr: walspeed_tuning_at_cap == 1 and rate(walspeed_writes_total[5m]) > 100
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The WAL volume of {{ $labels.instance }} queues writes, as one does at its cap"
          description: Compare its IOPS and throughput with what you have provisioned.

      - alert: WalspeedSlowStandby
        expr: rate(walspeed_standby_wait_seconds_total[5m]) / rate(walspeed_standby_waits_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} wait {{ $value | humanizeDuration }} for a synchronous standby"
          description: The lags in pg_stat_replication tell the network from the standby's disk.

      - alert: WalspeedReplayWithoutHelpers
        expr: walspeed_replay_helpers == 0 and walspeed_replay_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} replays WAL without its decoder and cleaner"
          description: Read last_error in pg_stat_walspeed_replay. After a helper's crash, restart the standby.

      - alert: WalspeedReplayError
        expr: increase(walspeed_replay_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Replay's work in the background has failed on {{ $labels.instance }}"
          description: Read last_error in pg_stat_walspeed_replay, and the server's log.
