"""pg_walspeed probe on ext4 mounted for DAX on a virtual NVDIMM."""

import json

import pytest

pytestmark = pytest.mark.long

MEMORY = "nvdimm"


def test_the_probe_finds_dax_and_advises_what_the_server_chooses(guest, make_server):
    before = guest.run("ls -A /pmem")
    report = json.loads(guest.run("pg_walspeed probe --json /pmem"))
    assert guest.run("ls -A /pmem") == before
    assert (report["file_system"], report["device"]) == ("ext4", "pmem0")
    assert (report["dax"], report["eadr"]) == (True, False)
    methods = {row["sync_method"]: row for row in report["methods"]}
    assert methods["cache_flush"]["safe"]
    assert methods["cache_flush"]["latency_ns"]
    assert methods["open_direct"]["safe"] is False
    assert report["advice"]["engine"] == make_server("mapped").engine()[0] == "mapped"
    assert guest.run("pg_walspeed probe /pmem").endswith("# mapped, with cache_flush")


def test_the_environment_cannot_fake_persistent_memory(guest):
    report = json.loads(guest.run("PMEM_IS_PMEM_FORCE=1 pg_walspeed probe --json /disk"))
    assert (report["dax"], report["advice"]["engine"]) == (False, "disk")
