"""What the builds for users ask of Meson, in a checkout that compiles nothing."""

import shutil
import subprocess

import pytest


@pytest.fixture
def build(checkout):
    """build(*arguments): what scripts/build said, and Meson's options. Only libxslt is missing."""
    (checkout.root / "scripts/prepare-source").write_text('mkdir -p "$WALSPEED_BUILD_DIR/$1"')
    checkout.mock("pkg-config", "[[ $1 != libxslt ]]")
    checkout.mock("ninja", "true")
    checkout.mock(
        "meson",
        """[[ $1 != setup ]] || { mkdir "$2"; printf '%s\\n' "${@:4}" >"$MIRROR/options"; }
        [[ $1 != install ]] || touch "$MIRROR/installed" """,
    )

    def run(*arguments, **options):
        said = checkout.run("scripts/build", *arguments, **options)
        return said, (checkout.mirror / "options").read_text().splitlines()

    return run


def test_a_missing_library_leaves_its_feature_out_and_says_so(build, checkout):
    said, options = build("full", MESON_OPTIONS="-Dpltcl=disabled")

    assert "lacks libxslt, which needs libxslt1-dev" in said
    assert {"-Dgssapi=enabled", "-Dsystemd=enabled", "-Dpltcl=disabled"} <= set(options)
    assert not {"-Dlibxslt=enabled", "-Dpltcl=enabled"} & set(options)
    assert "pltcl" not in said

    checkout.mock("pkg-config", "true")
    said, options = build("full", MESON_OPTIONS="-Dpltcl=disabled")
    assert "libxslt" not in said and "-Dlibxslt=enabled" in options


def test_stock_is_installed_with_the_options_of_walspeed(build):
    assert build("full-stock", "/nowhere")[1] == build("full", "/nowhere")[1]


def test_the_dropin_server_is_not_built_without_a_feature_of_debians(checkout):
    checkout.mock("pkg-config", "false")

    said = checkout.run("scripts/build", "dropin", fails=True, EXTRA_VERSION="")

    assert "cannot do without" in said


def test_nothing_is_installed_under_a_running_server(build, checkout, tmp_path):
    server = tmp_path / "a prefix/bin/postgres"
    server.parent.mkdir(parents=True)
    shutil.copy(shutil.which("cat"), server)

    with subprocess.Popen([server], cwd=checkout.mirror, stdin=subprocess.PIPE):
        said, _ = build("full", server.parents[1], fails=True)
    assert f"is serving the data directory {checkout.mirror}" in said
    assert not (checkout.mirror / "installed").exists()

    build("full", server.parents[1])
    assert (checkout.mirror / "installed").exists()
