"""The Debian package's version and form, on a miniature installation."""

import io
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from build_scripts.releases import make_release, pin, stock_source

PREFIX = "usr/lib/walspeed/18"
REVISION = "packaging/deb/revision"
COMMITTED = 1_700_000_000

needs_dpkg = pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")


def commit(checkout, when):
    checkout.git(checkout.root, "init")
    checkout.git(checkout.root, "add", "--all")
    checkout.git(checkout.root, "commit", "--message=All", GIT_COMMITTER_DATE=f"@{when} +0000")


def assemble(checkout, release="18.9", runpath=f"/{PREFIX}/lib", **options):
    """Packs a program that uses a libpq of its own, and zlib."""
    stage, source = checkout.build / "stage", checkout.build / "source"
    shutil.rmtree(stage, ignore_errors=True)
    library = stage / PREFIX / "lib/libpq.so.5"
    makefile = stage / PREFIX / "lib/postgresql/pgxs/src/Makefile.global"
    program = stage / PREFIX / "bin/psql"
    for directory in (makefile.parent, program.parent, source / "src/backend/regex"):
        directory.mkdir(parents=True, exist_ok=True)
    for notice in ("COPYRIGHT", "src/backend/regex/COPYRIGHT"):
        shutil.copy(stock_source() / notice, source / notice)
    (source / "meson.build").write_text(f"  version: '{release}',\n")
    makefile.write_text(f"abs_top_builddir = {checkout.build}\n")
    makefile.chmod(0o666)
    if os.geteuid() == 0:
        shutil.chown(makefile, "nobody")

    def compile_(code, *arguments):
        subprocess.run(["cc", "-xc", "-", "-xnone", *arguments], input=code, text=True, check=True)

    compile_("int PQlibVersion(){return 0;}", "-shared", "-Wl,-soname,libpq.so.5", "-o", library)
    library.with_suffix("").symlink_to(library.name)
    code = "int PQlibVersion(), zlibVersion(); int main(){return PQlibVersion() + zlibVersion();}"
    compile_(code, "-w", library, "-lz", f"-Wl,-rpath,{runpath}", "-o", program)
    said = checkout.run("packaging/deb/assemble", stage, source, checkout.build, **options)
    return said.splitlines()[0]


def test_the_revision_is_the_commits_time_in_a_clone_and_in_an_archive(checkout, tmp_path):
    commit(checkout, COMMITTED)
    checkout.git(checkout.root, "archive", "--output", tmp_path / "source.tar", "HEAD")
    unpacked = checkout.root / "unpacked"
    unpacked.mkdir()
    checkout.run("tar", "-xf", tmp_path / "source.tar", "-C", unpacked)
    (checkout.root / "src/walspeed.c").write_text("changed")
    assert int(checkout.run(REVISION)) > COMMITTED + 1

    commit(checkout, COMMITTED + 1)
    assert int(checkout.run(REVISION)) == COMMITTED + 1
    assert int(checkout.run(unpacked / REVISION)) == COMMITTED


@needs_dpkg
def test_versions_sort_by_release_and_then_by_change(checkout):
    versions = []
    for release, when in (("18.9", COMMITTED), ("18.9", COMMITTED + 1), ("18.10", COMMITTED - 1)):
        (checkout.root / "README.md").write_text(str(when))
        commit(checkout, when)
        package = assemble(checkout, release)
        versions.append(checkout.run("dpkg-deb", "--field", package, "Version").strip())

    assert versions[0] == "18.9-20231114.221320"
    checkout.run("dpkg", "--compare-versions", versions[0], "lt", versions[1])
    checkout.run("dpkg", "--compare-versions", versions[1], "lt", versions[2])


@needs_dpkg
def test_the_package_is_tidy_and_needs_no_other_postgresql(checkout):
    package = assemble(checkout, DEBFULLNAME="Ops & $(Co)", DEBEMAIL="ops@example.invalid")

    def contents(part):
        data = subprocess.check_output(["dpkg-deb", f"--{part}-tarfile", package])
        return tarfile.open(fileobj=io.BytesIO(data))

    def field(name):
        return checkout.run("dpkg-deb", "--field", package, name).strip()

    depends = {entry.split()[0] for entry in field("Depends").split(",")}
    assert depends == {"libc6", "libpmem1", "tzdata", "zlib1g"}
    assert field("Maintainer") == "Ops & $(Co) <ops@example.invalid>"
    assert set(contents("ctrl").getnames()) == {
        ".",
        "./control",
        "./md5sums",
        "./preinst",
        "./prerm",
    }
    files = contents("fsys")
    for file in files:
        assert (file.uid, file.gid) == (0, 0)
        assert file.issym() or file.mode in (0o644, 0o755)
        assert file.isdir() or file.name.startswith(f"./{PREFIX}/") or "/walspeed-18" in file.name
        assert not file.isfile() or bytes(checkout.build) not in files.extractfile(file).read()
    notices = files.extractfile("./usr/share/doc/walspeed-18/copyright").read()
    assert (stock_source() / "COPYRIGHT").read_bytes() in notices
    assert (checkout.root / "LICENSE").read_bytes() in notices
    manual = {name.removeprefix("./usr/share/doc/walspeed-18/") for name in files.getnames()}
    assert {"README.md", "CHANGELOG.md", "docs/install.md", "docs/internals/commit.md"} <= manual


@needs_dpkg
def test_a_build_directory_in_a_runpath_is_refused(checkout):
    said = assemble(checkout, runpath=f"/{PREFIX}/lib:{checkout.build}", fails=True)

    assert "bin/psql looks for libraries in" in said
    assert not any(checkout.build.glob("*.deb"))


@needs_dpkg
@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        ("", "18.9-10"),
        ("postgresql-18=18.9-1", "18.9-1"),
        ("postgresql-18=18.9-1 walspeed-18-dropin=1", "18.9-10"),
        ("postgresql-18=18.8-1", None),
    ],
)
def test_a_first_dropin_package_brings_no_update_of_postgresql(checkout, installed, chosen):
    """That update would restart every cluster as walspeed, before anyone had checked it."""
    pin(checkout, make_release(checkout, "18.9"))
    checkout.mock("apt-cache", r"printf 'Version: %s\n' 18.10-1 18.9-10 18.9-2 18.9-1")
    checkout.mock(
        "dpkg-query",
        'for p in $INSTALLED; do [[ ${p%=*} != "${!#}" ]] || echo "installed ${p#*=}"; done',
    )
    # The build ends once it has chosen, with the choice in its trace.
    checkout.mock("meson", "exit 1")
    checkout.mock("apt-get", "exit 1")

    said = checkout.run(
        "bash", "-x", "packaging/deb/build", "dropin", fails=True, INSTALLED=installed
    )

    assert re.findall(r"^\+ build_dropin (.*)", said, re.MULTILINE) == ([chosen] if chosen else [])
    assert ("and 18.8-1 is installed" in said) == (chosen is None)
