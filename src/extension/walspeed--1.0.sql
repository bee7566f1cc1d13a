\echo Use "CREATE EXTENSION walspeed" to load this file. \quit

CREATE FUNCTION pg_stat_get_walspeed(
    OUT engine text,
    OUT medium text,
    OUT sync_method text,
    OUT direct_io boolean,
    OUT block_size integer,
    OUT commits bigint,
    OUT writes bigint,
    OUT write_bytes bigint,
    OUT overlapped_writes bigint,
    OUT max_in_flight bigint,
    OUT background_writes bigint,
    OUT group_waits bigint,
    OUT group_timeouts bigint,
    OUT padding_records bigint,
    OUT padding_bytes bigint,
    OUT write_latency_us bigint,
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
    OUT drained_lsn pg_lsn,
    OUT skip_break_even_bytes bigint,
    OUT skip_logged_relations bigint,
    OUT skip_logged_bytes bigint,
    OUT skip_synced_relations bigint,
    OUT skip_synced_bytes bigint,
    OUT skip_trials bigint,
    OUT buffer_lookups bigint,
    OUT buffer_scans bigint)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE VIEW pg_stat_walspeed AS SELECT * FROM pg_stat_get_walspeed();

REVOKE ALL ON FUNCTION pg_stat_get_walspeed() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_stat_get_walspeed() TO pg_read_all_stats;
GRANT SELECT ON pg_stat_walspeed TO pg_read_all_stats;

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
    OUT segments_fetched_ahead bigint)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE VIEW pg_stat_walspeed_replay AS SELECT * FROM pg_stat_get_walspeed_replay();

REVOKE ALL ON FUNCTION pg_stat_get_walspeed_replay() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_stat_get_walspeed_replay() TO pg_read_all_stats;
GRANT SELECT ON pg_stat_walspeed_replay TO pg_read_all_stats;
