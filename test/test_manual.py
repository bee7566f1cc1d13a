"""The manual's links lead somewhere, and its reference pages leave nothing out."""

import re
import subprocess

import pytest

from rigs import manual
from walspeed_bench import cli
from walspeed_harness.builds import CHECKOUT, bindir

README = CHECKOUT / "README.md"
PAGES = sorted((CHECKOUT / "docs").rglob("*.md"))


def links(page):
    """The file and the anchor of each link within the project."""
    for target in re.findall(r"\]\(([^):\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.quick
def test_no_link_is_broken():
    broken = [
        (str(page.relative_to(CHECKOUT)), file.name, anchor)
        for page in [README, CHECKOUT / "CHANGELOG.md", *PAGES]
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == set()


def undocumented(names, page):
    """The names that the page does not give as code, alone or followed by an argument."""
    assert names
    text = manual.page(page)
    return sorted(name for name in names if not re.search(f"`{re.escape(name)}[` ]", text))


def flags(help_text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", help_text))


def test_every_setting_has_a_row():
    source = (CHECKOUT / "src/core/settings.c").read_text("utf-8")
    defined = re.findall(r'DefineCustom\w+Variable\("(walspeed\.(?!debug_)\w+)"', source)
    rows = re.findall(r"^\| `(walspeed\.\w+)` \|", manual.page("settings"), re.MULTILINE)
    assert "walspeed.engine" in defined
    assert sorted(rows) == sorted(defined)


def test_every_command_and_option_of_pg_walspeed_is_documented():
    usage = subprocess.check_output([bindir("check") / "pg_walspeed", "--help"], text=True)
    commands = re.findall(r"^  pg_walspeed (\w+)", usage, re.MULTILINE)
    assert "drain" in commands
    assert set(commands) - anchors(CHECKOUT / "docs/pg_walspeed.md") == set()
    assert undocumented(flags(usage), "pg_walspeed") == []


def test_every_command_and_flag_of_walspeed_bench_is_documented(capsys, monkeypatch):
    def usage(*command):
        with pytest.raises(SystemExit):
            cli.main([*command, "--help"])
        return capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "1000")  # so that no flag is wrapped at a hyphen
    commands = re.findall(r"^    (\w+)  ", usage(), re.MULTILINE)
    assert "commit" in commands
    assert undocumented(commands, "walspeed-bench") == []
    for command in commands:
        page = "study" if command == "study" else "walspeed-bench"
        assert undocumented(flags(usage(command)) - {"--help"}, page) == [], command
