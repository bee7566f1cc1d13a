import os
import zlib

import pytest
from rigs.powercut import Trial
from rigs.write_paths import WRITE_PATHS
from walspeed_bench import builds


@pytest.fixture
def make_trial(request, make_cluster, make_simdisk):
    """A Trial with walspeed running. Options not named here go to the disk.

    With only `pg_wal` on the disk, every data page written survives a cut and no other file's
    flush can hide a missing one. With the whole cluster there, data pages are lost and torn too.
    """
    seed = zlib.crc32(f"{request.node.name} {os.environ.get('WALSPEED_SEED', '')}".encode())

    def make(path, *, settings=None, recoverer="walspeed", on_disk="wal", segment_mb=1, **options):
        defaults = {"size": f"{384 + 6 * segment_mb}M", "latency_us": 500, "jitter_us": 1000}
        if path == "open_direct":
            defaults |= {"cache": "none", "reflink": False}
        disk = make_simdisk(**defaults | options)
        place = {"wal": "wal_dir", "cluster": "data"}[on_disk]
        cluster = make_cluster(segment_mb=segment_mb, **{place: disk.path / on_disk})
        stock = builds.bindir("stock") if recoverer == "stock" else None
        trial = Trial(
            cluster, disk, {**WRITE_PATHS[path], **(settings or {})}, seed=seed, stock=stock
        )
        trial.begin({"min_wal_size": 2 * segment_mb, "max_wal_size": max(16, 3 * segment_mb)})
        return trial

    return make
