"""A study as one HTML page that needs no network and no script."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..common.text import printable
from . import drawing
from .charts import Chart, Plot, Runs
from .parts import PARTS
from .results import Outcome, Study

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #8886; }
figure { margin: 1rem 0; }
svg { width: 100%; height: auto; border-radius: 6px; }
summary { cursor: pointer; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; margin: .5rem 0; }
th, td { padding: .2rem .7rem; text-align: left; vertical-align: top; }
td { border-top: 1px solid #8884; overflow-wrap: break-word; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
td.number { white-space: nowrap; }
.note { border-left: 4px solid #e69f00; background: #e69f0018; padding: .4rem .8rem;
        white-space: pre-wrap; overflow-wrap: anywhere; }
"""
_CAVEATS = {
    "emulated": "EMULATED: ordinary memory stands in for persistent memory, so only the cost of "
    "the software is measured.",
    "simulated": "SIMULATED: a disk in software, which shares the server's processors.",
}


@dataclass(frozen=True)
class Report:
    html: str
    plots: dict[str, str]  # the SVG of each, by a name for its file


def _text(value: object) -> str:
    return html.escape(printable(value))


def _note(words: str) -> str:
    return f'<p class="note">{_text(words)}</p>'


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        classes = [""] * text_columns + [' class="number"'] * len(cells)
        pairs = zip(cells, classes, strict=False)
        return f"<tr>{''.join(f'<{tag}{kind}>{_text(cell)}</{tag}>' for cell, kind in pairs)}</tr>"

    lines = [row("th", headings)] if headings else []
    lines += [row("td", cells) for cells in rows]
    return '<div class="scroll"><table>\n' + "\n".join(lines) + "\n</table></div>"


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n{content}\n</details>"


def _setup(study: Study) -> list[str]:
    hardware, plan = study.hardware, study.plan
    facts = [
        ("Started", study.started),
        ("Processor", f"{hardware.cores} cores of {hardware.cpu}"),
        ("Memory", f"{hardware.memory_mb:,} MB"),
        ("Kernel", hardware.kernel),
        *((f"Version of {name}", version) for name, version in study.versions.items()),
        ("Size", f"{'quick' if plan.quick else 'full'}, with data at {plan.percent}%"),
        ("Runs", f"{plan.seconds} s each, and {plan.duration_s:,} s for those over time"),
    ]
    storage = [
        (place.label, place.directory or "", place.write_cache or "") for place in study.places
    ]
    kinds = {place.kind for place in study.places}
    return [
        "<h2>Hardware and settings</h2>",
        _table([], facts, 2),
        _table(("storage", "directory", "write cache"), storage, 3),
        "<p>Data files are in the first directory, unless a plot says otherwise. Within a panel, "
        "every side has its WAL on the same storage. A figure is the median of the rounds, with "
        "their range in parentheses; one without a range may come from a single run.</p>",
        *(_note(caveat) for kind, caveat in _CAVEATS.items() if kind in kinds),
    ]


def _footer(study: Study, chart: Chart) -> str:
    kinds = {panel.place.kind for row in chart.panels for panel in row}
    machine = f"{study.versions['stock']} on {study.hardware.cores} cores of {study.hardware.cpu}."
    return " ".join([machine, *(caveat for kind, caveat in _CAVEATS.items() if kind in kinds)])


def _settings(outcome: Outcome) -> str:
    """Each side's, with every value that its runs had."""
    given: dict[str, dict[str, dict[str, None]]] = {}
    for run in outcome.runs:
        of_side = given.setdefault(run.side, {})
        for name, value in run.settings.items():
            if name != "walspeed.ring_directory":  # scratch, and gone
                of_side.setdefault(name, {})[value] = None
    rows = [
        (side, "; ".join(f"{n} = {' or '.join(values)}" for n, values in found.items()) or "none")
        for side, found in given.items()
    ]
    return _table(("side", "settings beyond the defaults, in some or all of its runs"), rows, 2)


def _state(outcome: Outcome) -> list[str]:
    if outcome.status == "done":
        return []
    reason = f": {outcome.reason}" if outcome.reason else "."
    kept = "\nThe runs that were finished are shown." if outcome.runs else ""
    return [_note(f"{outcome.status.capitalize()}{reason}{kept}")]


def _section(study: Study, plot: Plot, outcome: Outcome) -> tuple[list[str], str | None]:
    """Its HTML, and its SVG if it has any runs."""
    lines = [f'<h2 id="{plot.name}">{plot.number}. {_text(plot.title)}</h2>']
    lines += [*_state(outcome), *map(_note, outcome.notes)]
    if not outcome.runs:
        return lines, None
    chart = plot.chart(Runs(outcome.runs, study.places))
    svg = drawing.svg(plot, chart, _footer(study, chart))
    rounds = 1 + max(run.round for run in outcome.runs)
    return [
        *lines,
        f"<p>{_text(plot.reading)}</p>",
        f"<figure>{svg}</figure>",
        _folded(
            f"The numbers, from {rounds} round{'s' * (rounds > 1)}",
            _table(chart.headings, chart.rows, chart.text_columns),
        ),
        _folded("The settings", _settings(outcome)),
    ], svg


def render(study: Study) -> Report:
    plots_of = {part.name: part.plots for part in PARTS}
    plots = [(plot, outcome) for outcome in study.parts for plot in plots_of[outcome.name]]
    contents, sections, files = [], [], {}
    for plot, outcome in sorted(plots, key=lambda pair: pair[0].number):
        state = "" if outcome.status == "done" else f" ({_text(outcome.status)})"
        link = f'<a href="#{plot.name}">{_text(plot.title)}</a>'
        contents.append(f'<li value="{plot.number}">{link}{state}</li>')
        lines, svg = _section(study, plot, outcome)
        sections += lines
        if svg:
            files[f"{plot.number}-{plot.name}"] = svg
    document = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>walspeed against stock PostgreSQL</title>\n<style>{_STYLE}</style>",
        "</head>\n<body>\n<h1>walspeed against stock PostgreSQL</h1>",
        *("<ol>", *contents, "</ol>"),
        *_setup(study),
        *sections,
        "</body>\n</html>\n",
    ]
    return Report("\n".join(document), files)
