# Queries for postgres_exporter: pass this file as --extend.query-path. Its role needs pg_monitor,
# and its database needs version 1.1 of the extension. A metric is named after its query and its
# column. docs/monitoring.md explains the columns of the views.

walspeed_engine:
  master: true
  query: |
    SELECT engine, coalesce(medium, '') AS medium, 1 AS info,
           (medium IS DISTINCT FROM 'emulated' AND current_setting('fsync')::boolean)::int AS durable,
           pg_is_in_recovery()::int AS in_recovery
    FROM pg_stat_walspeed
  metrics:
    - engine: {usage: LABEL}
    - medium: {usage: LABEL}
    - info: {usage: GAUGE, description: "Always 1. The labels say what writes WAL, and to what."}
    - durable: {usage: GAUGE, description: "Whether commits would survive a crash of the machine."}
    - in_recovery: {usage: GAUGE, description: "Whether the server is in recovery, as a standby is."}

walspeed:
  master: true
  query: |
    SELECT commits AS commits_total,
           writes AS writes_total,
           write_bytes AS written_bytes_total,
           overlapped_writes AS overlapped_writes_total,
           padding_bytes AS padding_bytes_total,
           standby_waits AS standby_waits_total,
           standby_wait_time_us / 1e6::float8 AS standby_wait_seconds_total,
           stall_time_us / 1e6::float8 AS stall_seconds_total,
           errors AS errors_total
    FROM pg_stat_walspeed
  metrics:
    - commits_total: {usage: COUNTER, description: "Commits that asked the engine for a flush."}
    - writes_total: {usage: COUNTER, description: "Durable writes of WAL."}
    - written_bytes_total: {usage: COUNTER, description: "Bytes in those writes."}
    - overlapped_writes_total: {usage: COUNTER, description: "Writes that began while another was in flight."}
    - padding_bytes_total: {usage: COUNTER, description: "Padding added to WAL."}
    - standby_waits_total: {usage: COUNTER, description: "Waits for a synchronous standby."}
    - standby_wait_seconds_total: {usage: COUNTER, description: "Time in those waits."}
    - stall_seconds_total: {usage: COUNTER, description: "Time that WAL waited for work in the background."}
    - errors_total: {usage: COUNTER, description: "Failures of the worker."}

# The exporter wants a histogram's bounds and its running counts as arrays. The last bucket has no bound.
walspeed_commit:
  master: true
  query: |
    SELECT array_agg(up_to / 1e6::float8 ORDER BY up_to) AS wait_seconds,
           array_agg(so_far ORDER BY up_to) AS wait_seconds_bucket,
           max(total) AS wait_seconds_count,
           (SELECT commit_wait_time_us / 1e6::float8 FROM pg_stat_walspeed) AS wait_seconds_sum
    FROM (SELECT up_to, sum(count) OVER (ORDER BY up_to)::bigint AS so_far, sum(count) OVER ()::bigint AS total
          FROM pg_stat_walspeed_histogram WHERE histogram = 'commit_wait_us') h
    WHERE up_to IS NOT NULL
  metrics:
    - wait_seconds: {usage: HISTOGRAM, description: "How long the timed commits waited for WAL."}

walspeed_write:
  master: true
  query: |
    SELECT array_agg(up_to / 1e6::float8 ORDER BY up_to) AS duration_seconds,
           array_agg(so_far ORDER BY up_to) AS duration_seconds_bucket,
           max(total) AS duration_seconds_count,
           (SELECT write_time_us / 1e6::float8 FROM pg_stat_walspeed) AS duration_seconds_sum
    FROM (SELECT up_to, sum(count) OVER (ORDER BY up_to)::bigint AS so_far, sum(count) OVER ()::bigint AS total
          FROM pg_stat_walspeed_histogram WHERE histogram = 'flush_latency_us') h
    WHERE up_to IS NOT NULL
  metrics:
    - duration_seconds: {usage: HISTOGRAM, description: "How long durable writes took."}

walspeed_tuning:
  master: true
  query: |
    SELECT overlapping::int, at_cap::int, method_changes AS changes_total
    FROM pg_stat_walspeed WHERE at_cap IS NOT NULL
  metrics:
    - overlapping: {usage: GAUGE, description: "Whether commits overlap their writes at present."}
    - at_cap: {usage: GAUGE, description: "Whether the volume was measured to queue writes."}
    - changes_total: {usage: COUNTER, description: "Changes in how the engine writes."}

walspeed_worker:
  master: true
  query: SELECT worker_running::int AS running FROM pg_stat_walspeed WHERE worker_running IS NOT NULL
  metrics:
    - running: {usage: GAUGE, description: "Whether the worker is running. The stock engine has none."}

walspeed_ring:
  master: true
  query: |
    SELECT ring_bytes AS size_bytes, ring_used_bytes AS used_bytes
    FROM pg_stat_walspeed WHERE ring_bytes IS NOT NULL
  metrics:
    - size_bytes: {usage: GAUGE, description: "The capacity of the ring."}
    - used_bytes: {usage: GAUGE, description: "How much of the ring has not been drained."}

walspeed_replay:
  master: true
  query: |
    SELECT active::int AS active,
           helpers,
           wal_bytes AS wal_bytes_total,
           stall_time_us / 1e6::float8 AS stall_seconds_total,
           errors AS errors_total
    FROM pg_stat_walspeed_replay
  metrics:
    - active: {usage: GAUGE, description: "Whether walspeed's replay is running."}
    - helpers: {usage: GAUGE, description: "How many of the decoder and the cleaner are running."}
    - wal_bytes_total: {usage: COUNTER, description: "WAL that redo has applied."}
    - stall_seconds_total: {usage: COUNTER, description: "Time that redo waited for pages to be read."}
    - errors_total: {usage: COUNTER, description: "Failures of replay's work in the background."}

walspeed_advice:
  master: true
  query: SELECT topic, count(*) AS rows FROM pg_walspeed_advice GROUP BY topic
  metrics:
    - topic: {usage: LABEL}
    - rows: {usage: GAUGE, description: "The rows that pg_walspeed_advice has on the topic."}
