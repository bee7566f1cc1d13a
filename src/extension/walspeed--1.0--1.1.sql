\echo Use "ALTER EXTENSION walspeed UPDATE" to load this file. \quit

-- Nothing is dropped here, so grants and users' own views survive. A function
-- cannot gain columns, so the new ones come from a second function.
--
-- That keeps PUBLIC's right to execute it, and itself admits only those who may
-- execute pg_stat_get_walspeed(). Copies of their grants would not do: pg_dump
-- takes what a script has granted for the extension's own, and leaves it out.
CREATE FUNCTION pg_stat_get_walspeed_1_1(
    OUT method_reason text,
    OUT method_changes bigint,
    OUT overlapping boolean,
    OUT padding boolean,
    OUT gathering boolean,
    OUT at_cap boolean,
    OUT device_latency_us bigint,
    OUT read_back_bytes bigint,
    OUT tail_bytes bigint,
    OUT timed_commits bigint,
    OUT commit_wait_time_us bigint,
    OUT commit_wait_us bigint[],
    OUT write_time_us bigint,
    OUT early_wal boolean,
    OUT early_bytes bigint,
    OUT standby_waits bigint,
    OUT standby_wait_time_us bigint)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE OR REPLACE VIEW pg_stat_walspeed AS
    SELECT * FROM pg_stat_get_walspeed(), pg_stat_get_walspeed_1_1();

-- Likewise for those who may execute pg_stat_get_walspeed_replay().
CREATE FUNCTION pg_stat_get_walspeed_replay_1_1(
    OUT restart text,
    OUT restart_reason text,
    OUT pages_pending bigint,
    OUT pages_rebuilt bigint,
    OUT pages_rebuilt_on_demand bigint,
    OUT on_demand_time_us bigint,
    OUT records_superseded bigint,
    OUT rounds bigint,
    OUT index_bytes bigint,
    OUT caught_up_at timestamptz,
    OUT seconds_left double precision)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

CREATE OR REPLACE VIEW pg_stat_walspeed_replay AS
    SELECT * FROM pg_stat_get_walspeed_replay(), pg_stat_get_walspeed_replay_1_1();

-- Qualified, or another role's function on bigint[] in this schema would be preferred.
CREATE OR REPLACE VIEW pg_stat_walspeed_histogram AS
    SELECT h.histogram,
           CASE WHEN b.n < pg_catalog.cardinality(h.counts)
                THEN 1::bigint << (b.n::integer - 1) END AS up_to,
           b.count
    FROM pg_stat_walspeed s,
         LATERAL (VALUES ('group_sizes', s.group_sizes),
                         ('flush_latency_us', s.flush_latency_us),
                         ('commit_wait_us', s.commit_wait_us)) h (histogram, counts),
         pg_catalog.unnest(h.counts) WITH ORDINALITY b (count, n);

CREATE FUNCTION pg_get_walspeed_advice(OUT topic text, OUT finding text, OUT advice text)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 5;

CREATE VIEW pg_walspeed_advice AS SELECT * FROM pg_get_walspeed_advice();

REVOKE ALL ON FUNCTION pg_get_walspeed_advice() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_get_walspeed_advice() TO pg_read_all_stats;
GRANT SELECT ON pg_walspeed_advice TO pg_read_all_stats;
