"""Obtaining PostgreSQL, applying the series to it, and editing the series."""

import re
from pathlib import Path

import pytest

from build_scripts.releases import make_release, patch_named, pin, replacing, stock_source

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
CHANGED_CONTEXT = replacing("contrib/meson.build", "subdir('unaccent')", "subdir('other')")


def series(checkout):
    return sorted(checkout.root.glob("patches/*.patch"))


def test_the_patches_are_numbered_without_gaps_and_say_why_and_until_when(checkout):
    for number, patch in enumerate(series(checkout), start=1):
        assert patch.name.startswith(f"{number:04}-")
        assert re.search(r"^Why: .*^Drop when: ", patch.read_text("utf-8"), re.M | re.S), patch.name


def test_the_manual_describes_each_patch_once(checkout):
    page = (checkout.root / "docs/internals/patches.md").read_text("utf-8")
    described = re.findall(r"^(?:\| |\*\*)(\d{4})\b", page, re.MULTILINE)
    assert described == [patch.name[:4] for patch in series(checkout)]


def test_what_postgresql_could_take_comes_first_and_each_applies_to_stock_alone(checkout):
    fixes = ["Fix the name", "Stop the server", "Keep advancing minRecoveryPoint"]
    features = ["Allow speculative reads", "Keep the length of the freelist"]
    patches = [patch_named(checkout, subject) for subject in fixes + features]
    assert patches == series(checkout)[: len(patches)]

    for patch in patches:
        checkout.run(
            "patch", "--dry-run", "--strip=1", "--fuzz=0", "-d", stock_source(), "-i", patch
        )
        _author, rest = patch.read_text("utf-8").split("\nSubject: ", 1)
        assert "walspeed" not in rest.lower(), patch.name


def test_a_patch_whose_context_has_changed_is_refused(checkout):
    pin(checkout, make_release(checkout, "18.9", CHANGED_CONTEXT))

    said = checkout.run("scripts/prepare-source", "walspeed", fails=True)

    assert f"{patch_named(checkout, 'Build walspeed').name} does not apply exactly" in said
    assert not (checkout.build / "walspeed/source").exists()


def test_another_release_than_the_pinned_one_is_used_only_while_asked_for(checkout):
    earlier, pinned, later = (make_release(checkout, f"18.{minor}") for minor in (9, 10, 11))
    pin(checkout, pinned)

    def fetched(**request):
        checkout.run("scripts/fetch-postgres", **request)
        return checkout.cached.read_bytes()

    assert fetched(PG_TARBALL=earlier) == earlier.read_bytes()
    assert fetched() == pinned.read_bytes()
    assert fetched(PG_RELEASE="18.11") == later.read_bytes()
    assert fetched() == pinned.read_bytes()
    for release in ("18.9", "19.1", "latest"):
        said = checkout.run("scripts/fetch-postgres", fails=True, PG_RELEASE=release)
        assert "PG_RELEASE must be 18.10 or a later release" in said


@pytest.mark.skipif(not KEYRING.exists(), reason="only Debian offers its source packages")
def test_debians_archive_is_taken_only_if_it_is_the_pinned_one(checkout):
    pinned = pin(checkout, make_release(checkout, "18.9")).rename(checkout.root / "pinned")
    later = make_release(checkout, "18.10")
    checkout.cached.unlink()
    checkout.mock(
        "apt-get",
        """[[ $1 != indextargets ]] || echo file:/mirror
        [[ $* != *download-only* ]] || cp "$OFFERED" postgresql-18_18.x.orig.tar.bz2""",
    )

    said = checkout.run(
        "scripts/fetch-postgres", fails=True, OFFERED=later, PG_TARBALL_FALLBACK=later
    )
    assert "get postgresql-18.9.tar.bz2" in said
    checkout.run("scripts/fetch-postgres", OFFERED=pinned)
    assert checkout.cached.read_bytes() == pinned.read_bytes()


def test_a_download_must_match_the_pinned_checksum(checkout):
    pin(checkout, make_release(checkout, "18.9"))
    checkout.cached.unlink()
    make_release(checkout, "18.9", CHANGED_CONTEXT)

    assert "wrong SHA-256" in checkout.run("scripts/fetch-postgres", fails=True)
    assert not checkout.cached.exists()


def test_the_fallback_serves_when_there_is_no_download(checkout):
    fallback = pin(checkout, make_release(checkout, "18.9")).rename(checkout.root / "fallback")
    checkout.cached.unlink()

    assert "pass PG_TARBALL=FILE" in checkout.run("scripts/fetch-postgres", fails=True)
    checkout.run("scripts/fetch-postgres", PG_TARBALL_FALLBACK=fallback)
    assert checkout.cached.read_bytes() == fallback.read_bytes()


def test_editing_on_a_release_that_does_not_fit_advises_a_rebase(checkout):
    pin(checkout, make_release(checkout, "18.9"))
    later = make_release(checkout, "18.10", CHANGED_CONTEXT)

    said = checkout.run("scripts/patches", "edit", fails=True, PG_TARBALL=later)

    assert f"make patches-rebase TO='{checkout.cached}'" in said
    assert not (checkout.build / "patchwork").exists()


@pytest.mark.parametrize("changed_meanwhile", [False, True])
def test_saving_writes_the_commits_back_unless_that_would_undo_a_change(
    checkout, changed_meanwhile
):
    pin(checkout, make_release(checkout, "18.9"))
    checkout.run("scripts/patches", "edit")
    work = checkout.build / "patchwork"
    CHANGED_CONTEXT(work)
    checkout.git(work, "commit", "--all", "--message=One more")
    if changed_meanwhile:
        max(checkout.root.glob("patches/*.patch")).unlink()

    said = checkout.run("scripts/patches", "save", fails=changed_meanwhile)

    assert ("patches/ has changed" in said) == changed_meanwhile == work.exists()
    assert any(checkout.root.glob("patches/*-One-more.patch")) != changed_meanwhile
