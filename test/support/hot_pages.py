"""The script of a history in which a few pages each get thousands of records.

No checkpoint completes in it. Each such chain gets a head start during the analysis, and each
meets another fate afterwards.
"""

from support.unbroken import begin_checkpoint
from support.views import install_views

# There are more of them than head starts.
COUNTERS = [f"counter{number}" for number in range(10)]

_COUNT = """
CREATE PROCEDURE count_up(name regclass, times int) LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..times LOOP
        EXECUTE format('UPDATE %s SET n = n + 1', name);
        COMMIT;
    END LOOP;
END $$"""


def prepare(cluster):
    install_views(cluster)
    cluster.sql(_COUNT)
    for table in [*COUNTERS, "reimaged", "dropped", "refilled", "hottest"]:
        cluster.sql(f"CREATE TABLE {table} AS SELECT 0 n")
    # Each row has a page to itself.
    cluster.sql("CREATE TABLE mapped (n int, filler char(500)) WITH (fillfactor = 10)")
    cluster.sql("INSERT INTO mapped SELECT n, '' FROM generate_series(1, 2400) n")


def script(cluster, notes):
    def count_up(table, times=2100):
        cluster.sql(f"CALL count_up('{table}', {times})")

    count_up("reimaged")
    begin_checkpoint(cluster)
    count_up("reimaged", 4500)

    count_up("dropped")
    cluster.sql("DROP TABLE dropped")

    count_up("refilled")
    cluster.sql("DELETE FROM refilled")
    cluster.sql("VACUUM refilled")
    cluster.sql("INSERT INTO refilled VALUES (0)")
    count_up("refilled")

    # Redo of the truncation makes the analysis itself rebuild the page of the visibility map.
    # With checksums, an image of that page would come first.
    cluster.sql("DELETE FROM mapped WHERE n > 2200")
    cluster.sql("VACUUM mapped")
    cluster.sql("DELETE FROM mapped WHERE n = 7")

    for table in COUNTERS:
        count_up(table)
    count_up("hottest", 9000)
    notes["counts"] = {"reimaged": 6600, "refilled": 2100, "hottest": 9000}
    notes["counts"] |= dict.fromkeys(COUNTERS, 2100)
