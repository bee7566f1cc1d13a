\echo Use "CREATE EXTENSION walspeed" to load this file. \quit

CREATE FUNCTION pg_stat_get_walspeed(
    OUT engine text,
    OUT engine_reason text,
    OUT medium text,
    OUT sync_method text,
    OUT direct_io boolean,
    OUT block_size integer,
    OUT worker_running boolean,
    OUT durable_lsn pg_lsn,
    OUT drained_lsn pg_lsn,
    OUT commits bigint,
    OUT writes bigint,
    OUT write_bytes bigint,
    OUT overlapped_writes bigint,
    OUT max_in_flight bigint,
    OUT background_writes bigint,
    OUT group_sizes bigint[],
    OUT group_waits bigint,
    OUT group_timeouts bigint,
    OUT padding_records bigint,
    OUT padding_bytes bigint,
    OUT write_latency_us bigint,
    OUT flush_latency_us bigint[],
    OUT segments_preallocated bigint,
    OUT segments_created_inline bigint,
    OUT preallocation_backoffs bigint,
    OUT stale_bytes_erased bigint,
    OUT segments_prepared bigint,
    OUT segments_prepared_inline bigint,
    OUT ring_drains bigint,
    OUT ring_stalls bigint,
    OUT ring_bytes bigint,
    OUT ring_used_bytes bigint,
    OUT stalls bigint,
    OUT stall_time_us bigint,
    OUT skip_break_even_bytes bigint,
    OUT skip_logged_relations bigint,
    OUT skip_logged_bytes bigint,
    OUT skip_synced_relations bigint,
    OUT skip_synced_bytes bigint,
    OUT skip_trials bigint,
    OUT buffer_lookups bigint,
    OUT buffer_scans bigint,
    OUT errors bigint,
    OUT last_error text,
    OUT last_error_time timestamptz,
    OUT stats_reset timestamptz)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE VIEW pg_stat_walspeed AS SELECT * FROM pg_stat_get_walspeed();

-- Qualified, or another role's function on bigint[] in this schema would be preferred.
CREATE VIEW pg_stat_walspeed_histogram AS
    SELECT h.histogram,
           CASE WHEN b.n < pg_catalog.cardinality(h.counts)
                THEN 1::bigint << (b.n::integer - 1) END AS up_to,
           b.count
    FROM pg_stat_get_walspeed() s,
         LATERAL (VALUES ('group_sizes', s.group_sizes),
                         ('flush_latency_us', s.flush_latency_us)) h (histogram, counts),
         pg_catalog.unnest(h.counts) WITH ORDINALITY b (count, n);

REVOKE ALL ON FUNCTION pg_stat_get_walspeed() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_stat_get_walspeed() TO pg_read_all_stats;
GRANT SELECT ON pg_stat_walspeed, pg_stat_walspeed_histogram TO pg_read_all_stats;

CREATE FUNCTION pg_stat_get_walspeed_replay(
    OUT replay boolean,
    OUT active boolean,
    OUT read_method text,
    OUT depth integer,
    OUT depth_limit integer,
    OUT helpers integer,
    OUT records bigint,
    OUT wal_bytes bigint,
    OUT decoded_ahead bigint,
    OUT hints bigint,
    OUT hints_repeated bigint,
    OUT async_reads bigint,
    OUT async_read_failures bigint,
    OUT stalls bigint,
    OUT stall_time_us bigint,
    OUT pages_extended_ahead bigint,
    OUT buffers_freed bigint,
    OUT written_by_cleaner bigint,
    OUT written_behind bigint,
    OUT written_by_startup bigint,
    OUT written_at_end bigint,
    OUT segments_fetched_ahead bigint,
    OUT errors bigint,
    OUT last_error text,
    OUT last_error_time timestamptz,
    OUT stats_reset timestamptz)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE VIEW pg_stat_walspeed_replay AS SELECT * FROM pg_stat_get_walspeed_replay();

REVOKE ALL ON FUNCTION pg_stat_get_walspeed_replay() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_stat_get_walspeed_replay() TO pg_read_all_stats;
GRANT SELECT ON pg_stat_walspeed_replay TO pg_read_all_stats;

CREATE FUNCTION pg_stat_reset_walspeed() RETURNS void
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE FUNCTION pg_stat_reset_walspeed_replay() RETURNS void
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

REVOKE ALL ON FUNCTION pg_stat_reset_walspeed(), pg_stat_reset_walspeed_replay() FROM PUBLIC;
