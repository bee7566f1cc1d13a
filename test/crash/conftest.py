import os
import zlib

import pytest

from rigs.pmem import SimMemory
from rigs.powercut import Trial
from rigs.write_paths import WRITE_PATHS
from support.engines import engine_settings
from walspeed_harness import builds


@pytest.fixture
def make_trial(request, make_cluster, make_simdisk, memory):
    """A Trial, or one of that `kind`, with walspeed running. Other options go to the disks.

    With only `pg_wal` on the disk, every data page written survives a cut and no other file's
    flush can hide a missing one. With the whole cluster there, data pages are lost and torn too.

    `engine` is "disk" or one of ENGINES. What that keeps in memory is on no disk, so the emulated
    mapped engine has a disk only with the whole cluster on it. A block ring shares the disk, or
    with `ring_apart` has a fast one of its own.
    """
    seed = zlib.crc32(f"{request.node.name} {os.environ.get('WALSPEED_SEED', '')}".encode())

    def make(
        path="measured",
        *,
        engine="disk",
        build="check",
        settings=None,
        recoverer="walspeed",
        on_disk="wal",
        ring_apart=False,
        segment_mb=1,
        kind=Trial,
        **options,
    ):
        defaults = {"size": f"{384 + 6 * segment_mb}M", "latency_us": 500, "jitter_us": 1000}
        if path == "open_direct":
            defaults |= {"cache": "none", "reflink": False}
        chosen = WRITE_PATHS[path] | ({} if engine == "disk" else engine_settings(engine, memory))
        places, devices, disk = {}, {}, None

        if engine == "mapped-emulated" and on_disk == "wal":
            places["data"] = memory / "data"
        else:
            disk = make_simdisk(**defaults | options)
            places[{"wal": "wal_dir", "cluster": "data"}[on_disk]] = disk.path / on_disk
        if engine == "mapped-emulated":
            places["wal_dir"] = memory / "wal"
            devices["memory"] = SimMemory(places["wal_dir"])
        elif engine == "ring-emulated":
            devices["memory"] = SimMemory(chosen["walspeed.ring_directory"])
        elif engine == "ring-block":
            if ring_apart:
                devices["ring_disk"] = make_simdisk(**defaults | options | {"latency_us": 0})
            chosen["walspeed.ring_directory"] = devices.get("ring_disk", disk).path / "rings"

        cluster = make_cluster(builds.bindir(build), segment_mb=segment_mb, **places)
        stock = builds.bindir("stock") if recoverer == "stock" else None
        trial = kind(cluster, disk, chosen | (settings or {}), seed=seed, stock=stock, **devices)
        trial.begin({"min_wal_size": 2 * segment_mb, "max_wal_size": max(16, 3 * segment_mb)})
        return trial

    return make
