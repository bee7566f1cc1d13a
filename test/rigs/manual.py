"""The manual's examples, so that tests run what operators read."""

import re

from walspeed_harness.builds import CHECKOUT


def page(name: str) -> str:
    return (CHECKOUT / "docs" / f"{name}.md").read_text("utf-8")


def example(name: str, heading: str) -> str:
    """The one fenced block under that heading of a page."""
    section = page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [block] = re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    return str(block)
