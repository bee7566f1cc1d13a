"""Moving the series to a later release."""

import bz2
import gzip
import re
import subprocess

import pytest

from build_scripts import releases
from build_scripts.releases import checksum_line, make_release, patch_named, pin, replacing

REBASE = "scripts/rebase-patches"
# The first is in a patch's context. The second adds a line where that patch adds its own.
NEAR = replacing("contrib/meson.build", "subdir('unaccent')", "subdir('accents')")
CLASH = replacing("contrib/meson.build", "subdir('xml2')", "subdir('waldo')\nsubdir('xml2')")


@pytest.fixture
def old(checkout):
    """From 18.9, so that 18.10 is later only as a number."""
    return pin(checkout, make_release(checkout, "18.9"))


@pytest.fixture
def build_patch(checkout):
    """The patch that NEAR and CLASH disturb, as the report names it."""
    subject = "Build walspeed into the server"
    return f"{patch_named(checkout, subject).name[:4]} {subject}"


def state(checkout):
    files = [checkout.cached, *(checkout.root / "patches").iterdir()]
    return {file.name: file.read_bytes() for file in files}


def in_function(file, name):
    """An edit that adds a statement to the start of a function."""

    def edit(tree):
        text = (tree / file).read_text("utf-8")
        start = re.search(rf"^{name}\((?:.*\n)*?\{{\n", text, re.MULTILINE)[0]
        replacing(file, start, f"{start}\tnew_statement();\n")(tree)

    return edit


def report(checkout):
    """The lines of its four sections: patches, WAL, patched files, other code."""
    sections = (checkout.build / "patches-review.txt").read_text().strip().split("\n\n")
    return [[line.strip() for line in section.splitlines()[1:]] for section in sections]


def assert_moved_to(checkout, archive):
    assert checkout.pin.read_text() == checksum_line(archive)
    assert checkout.cached.read_bytes() == archive.read_bytes()
    assert not (checkout.build / "patchwork").exists()
    checkout.run("scripts/prepare-source", "walspeed")


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_later_release_is_merged_and_its_changes_are_named(checkout, build_patch, whole):
    pin(checkout, make_release(checkout, "18.9", whole=whole))
    new = make_release(
        checkout,
        "18.10",
        NEAR,
        replacing(releases.INTERNAL, "#define XLOG_PAGE_MAGIC 0xD", "#define XLOG_PAGE_MAGIC 0xE"),
        in_function(releases.XACT, "xact_redo"),
        in_function(releases.XACT, "AtStart_Cache"),
        in_function(releases.XLOG, "XLogFlush"),
        in_function(releases.XLOG, "WaitXLogInsertionsToFinish"),
        replacing(releases.XLOG, "} XLogCtlData;", "\tint\t\t\tadded;\n} XLogCtlData;"),
        in_function(releases.FD, "pg_fsync"),
        in_function(releases.FD, "PathNameDeleteTemporaryDir"),
        replacing(releases.BUFFERS, " * buf_internals.h", " * Reworded"),
        whole=whole,
    )

    said = checkout.run("make", "--old-file=deps-build", "patches-rebase", f"TO={new}")

    assert_moved_to(checkout, new)
    patches, wal, patched, used = report(checkout)
    assert patches == [f"{build_patch}: merged, as the lines around it changed"]
    assert patches[0] in said
    assert wal == [
        releases.XACT,
        "xact_redo",
        releases.INTERNAL,
        "XLOG_PAGE_MAGIC  <- named in src/",
    ]
    assert patched[:5] == [
        "contrib/meson.build",
        "meson.build",  # which has the version
        releases.XLOG,
        "XLogCtlData",
        "WaitXLogInsertionsToFinish  <- named in src/",
    ]
    [flush] = patched[5:]
    number = patch_named(checkout, "Hand WAL writes to the engine").name[:4]
    assert flush.startswith(f"XLogFlush  <- patch {number}")
    assert used == [releases.FD, "pg_fsync  <- named in src/", releases.BUFFERS, "(comments only)"]
    assert "+\tnew_statement();" in (checkout.build / "patches-review.diff").read_text()


def test_a_conflict_stops_it_with_nothing_changed_and_it_resumes(checkout, old, build_patch):
    new = make_release(checkout, "18.10", CLASH)
    before = state(checkout)
    work = checkout.build / "patchwork"
    file = work / "contrib/meson.build"

    for arguments in ([new], []):
        said = checkout.run(REBASE, *arguments, fails=True)
        assert '"Build walspeed into the server" conflicts with PostgreSQL 18.10' in said
        assert "contrib/meson.build" in said
    for command in ([REBASE, new], ["scripts/patches", "edit"], ["scripts/patches", "save"]):
        assert "are being moved" in checkout.run(*command, fails=True)
    assert state(checkout) == before

    file.write_text(re.sub(r"^[<=>]{7}.*\n", "", file.read_text(), flags=re.MULTILINE))
    checkout.git(work, "add", file)
    checkout.run(REBASE)

    assert_moved_to(checkout, new)
    [line] = report(checkout)[0]
    assert line.startswith(f"{build_patch}: resolved by hand")
    merged = (checkout.build / "walspeed/source/contrib/meson.build").read_text()
    assert "subdir('waldo')\nsubdir('walspeed')\n" in merged


def test_a_conflicting_patch_can_be_dropped_with_git(checkout, old, build_patch):
    new = make_release(checkout, "18.10", CLASH)
    checkout.run(REBASE, new, fails=True)
    checkout.git(checkout.build / "patchwork", "rebase", "--abort")
    assert "conflicts with" in checkout.run(REBASE, fails=True)
    checkout.git(checkout.build / "patchwork", "rebase", "--skip")

    assert f"{build_patch}: dropped" in checkout.run(REBASE)
    assert not any(checkout.root.glob("patches/*-Build-walspeed-*"))


def test_conflict_markers_are_not_saved(checkout, old):
    before = state(checkout)
    checkout.run(REBASE, make_release(checkout, "18.10", CLASH), fails=True)
    checkout.git(checkout.build / "patchwork", "add", "--all")

    assert "conflict markers" in checkout.run(REBASE, fails=True)
    assert state(checkout) == before


def test_a_release_is_downloaded_and_a_patch_that_it_contains_is_dropped(checkout, old):
    fix = patch_named(checkout, "Fix the name of a two-phase file")

    def adopt_fix(tree):
        subprocess.run(["patch", "-p1", "-i", fix], cwd=tree, check=True)

    new = make_release(checkout, "18.10", adopt_fix)
    count = len(state(checkout))
    checkout.cached.unlink()

    checkout.run(REBASE, "18.10")

    assert_moved_to(checkout, new)
    [line] = report(checkout)[0]
    assert re.match(rf"{fix.name[:4]} Fix the name .*: dropped", line)
    assert len(state(checkout)) == count - 1


def test_the_old_release_can_be_named_when_the_cache_has_moved_on(checkout, old):
    new = make_release(checkout, "18.10")
    checkout.cached.write_bytes(new.read_bytes())
    kept = old.rename(checkout.root / "kept")

    assert "pass FROM=FILE" in checkout.run(REBASE, checkout.cached, fails=True)
    assert "not the archive of 18.9" in checkout.run(REBASE, checkout.cached, new, fails=True)
    checkout.run(REBASE, checkout.cached, kept)

    assert_moved_to(checkout, new)
    assert report(checkout) == [["none"], ["none"], ["meson.build"], ["none"]]


def test_anything_but_a_later_minor_release_is_refused(checkout, old):
    new = make_release(checkout, "18.10").read_bytes()
    (checkout.root / "cut").write_bytes(new[:-1000])
    (checkout.root / "gzip").write_bytes(gzip.compress(bz2.decompress(new), 1))
    (checkout.mirror / "postgresql-18.12.tar.bz2").write_bytes(new)
    (checkout.mirror / "postgresql-18.12.tar.bz2.sha256").write_text(checksum_line(old))
    before = state(checkout)

    for target, message in {
        "": "say which release",
        "19.1": "another major version",
        "17.11": "another major version",
        make_release(checkout, "19.0"): "it holds 19.0",
        "18.8": "name a later release",
        old: "name a later release",
        "18.11": "could not download 18.11",
        "18.12": "wrong SHA-256",
        "$(missing) é": 'there is no file "$(missing) é"',
        "README.md": "not a release archive",
        "gzip": "not the .tar.bz2 archive",
        "cut": "could not unpack",
    }.items():
        assert message in checkout.run(REBASE, target, fails=True)
        assert state(checkout) == before
        assert list(checkout.build.iterdir()) == [checkout.cached]
