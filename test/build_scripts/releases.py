"""Made-up releases of PostgreSQL: the real source, edited and packed under another number."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from walspeed_harness import builds

XLOG = "src/backend/access/transam/xlog.c"
INTERNAL = "src/include/access/xlog_internal.h"
FD = "src/backend/storage/file/fd.c"
XACT = "src/backend/access/transam/xact.c"
BUFFERS = "src/include/storage/buf_internals.h"


def stock_source():
    return builds.build_dir() / "stock/source"


def patch_named(checkout, words):
    """The one patch whose subject begins with `words`. Numbers change whenever the series does."""
    [patch] = checkout.root.glob(f"patches/????-{words.replace(' ', '-')}*")
    return patch


def replacing(file, old, new):
    """An edit for make_release."""

    def edit(tree):
        text = (tree / file).read_text("utf-8")
        assert old in text
        (tree / file).write_text(text.replace(old, new, 1), "utf-8")

    return edit


def make_release(checkout, release, *edits, whole=False):
    """Puts a release in the checkout's mirror. Unless `whole`, it has only the files needed."""
    archive = checkout.mirror / f"postgresql-{release}.tar.bz2"
    with tempfile.TemporaryDirectory(dir=checkout.mirror) as parent:
        tree = Path(parent, f"postgresql-{release}")
        if whole:
            shutil.copytree(stock_source(), tree)
        else:
            series = "".join(p.read_text("utf-8") for p in checkout.root.glob("patches/*.patch"))
            patched = re.findall(r"^--- a/(.*)", series, re.MULTILINE)
            for file in {"meson.build", INTERNAL, FD, XACT, BUFFERS, *patched}:
                (tree / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(stock_source() / file, tree / file)
        [version] = re.findall(r"\n  version: '.*'", (tree / "meson.build").read_text("utf-8"))
        for edit in (replacing("meson.build", version, f"\n  version: '{release}'"), *edits):
            edit(tree)
        subprocess.run(["tar", "-cjf", archive, "-C", parent, tree.name], check=True)
    Path(f"{archive}.sha256").write_text(checksum_line(archive))
    return archive


def checksum_line(archive):
    return f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"


def pin(checkout, archive):
    """Makes the archive the pinned and the cached one."""
    checkout.pin.write_text(checksum_line(archive))
    shutil.copy(archive, checkout.cached)
    return archive
