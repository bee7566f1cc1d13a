"""Both engines on ext4 mounted for DAX on a virtual NVDIMM, with no emulation of ours."""

import re

import pytest

from support.servers import wait_until

pytestmark = pytest.mark.long

MEMORY = "nvdimm"


def test_commits_survive_a_crash_of_the_machine(guest, make_server, tally):
    servers = {engine: make_server(engine) for engine in ("mapped", "ring")}
    for engine, server in servers.items():
        announced = rf"engine {engine} \(chosen automatically.*\(DAX\), with cache flushes"
        assert re.search(announced, server.log_text())
        assert server.engine() == (engine, "pmem")
        # The load is to end in segments that were made on the NVDIMM, and not copied to it.
        server.sql("SELECT pg_logical_emit_message(true, '', repeat('x', 8200000))")
    ring = servers["ring"]
    ring.hold_worker()
    for server in servers.values():
        server.start_clients(2)
    for server in servers.values():
        wait_until(lambda server=server: len(server.acknowledged()) > 200, "it has committed")
    guest.kill()

    guest.boot("nvdimm-eadr")
    for engine, server in servers.items():
        assert server.starts()
        assert "automatic recovery in progress" in server.log_text()
        assert "(DAX), with no cache flushes (eADR)" in server.log_text()
        assert server.engine() == (engine, "pmem")
        assert server.acknowledged() - server.rows() == set()
        tally(f"crash on DAX, engine {engine}", {"commits kept": len(server.acknowledged())})
    [(start, end)] = re.findall(r"drained ring .* from (\S+) to (\S+)", ring.log_text())
    assert start != end


def test_a_copy_off_persistent_memory_chooses_disk(make_server):
    source, copy = make_server("mapped"), make_server(None)
    rows = source.commit_rows(range(20))
    source.stop("immediate")
    source.run(f"cp -RLp {source.data} {copy.data}")

    assert copy.starts()
    assert "engine disk (chosen automatically)" in copy.log_text()
    assert copy.engine() == ("disk", "block")
    assert copy.rows() == rows
