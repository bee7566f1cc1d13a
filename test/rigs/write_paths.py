"""The ways in which WAL can be made durable on a disk, and the settings that choose each."""

from walspeed_harness.cluster import Settings

WRITE_PATHS: dict[str, Settings] = {
    "measured": {},
    "restless": {"walspeed.debug_restless": True},
    "fdatasync-buffered": {"wal_sync_method": "fdatasync"},
    "fdatasync-direct": {"wal_sync_method": "fdatasync", "debug_io_direct": "wal"},
    "open_datasync-buffered": {"wal_sync_method": "open_datasync"},
    "open_datasync-direct": {"wal_sync_method": "open_datasync", "debug_io_direct": "wal"},
    "open_direct": {"wal_sync_method": "open_direct"},
}

FLUSHING_PATHS = [name for name in WRITE_PATHS if name not in ("open_direct", "restless")]

NO_WORKER: Settings = {"walspeed.debug_helpers": False}

# The WAL writer stands in for the worker, and sleeps: a few small commits stay in the ring.
UNDRAINED: Settings = {**NO_WORKER, "wal_writer_delay": "10s"}
