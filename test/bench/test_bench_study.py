"""`walspeed-bench study`: its arguments, arithmetic and report. No server runs."""

import json
import os
import sys
from dataclasses import asdict, replace
from html.parser import HTMLParser
from itertools import groupby
from xml.etree import ElementTree

import pytest

from walspeed_bench import cli
from walspeed_bench.common import machine, text
from walspeed_bench.replay.clients import Timeline
from walspeed_bench.study import command, page, perf, results, sides, trace
from walspeed_bench.study.parts import PARTS, break_even, cpu, restart
from walspeed_bench.study.places import Place
from walspeed_bench.study.plan import QUICK
from walspeed_bench.study.results import Outcome, Run, Study

AWKWARD = '<script>$\\frac{$ & "é漢" [bold]\x01' + os.fsdecode(b"\xff")
SHOWN = '<script>$\\frac{$ & "é漢" [bold]\\x01\\xff'
DISK = Place("dir1", "disk", f"/mnt/{AWKWARD}", "", AWKWARD, None)
SIMULATED = Place("sim1ms", "simulated", None, "ext4", "loop", None)
EMULATED = Place("emulated", "emulated", "/dev/shm", "tmpfs", "tmpfs", None)


def study(*parts):
    hardware = machine.Hardware(f"cpu {AWKWARD}", 2, 1024, "6.1", "ext4", AWKWARD, None)
    versions = {"stock": "postgres 18", "walspeed": "postgres 18"}
    head = 1, "study", "2026-01-01T00:00:00+00:00", hardware, versions, 2, 1, 1000, {}
    return Study(*head, QUICK, [DISK, SIMULATED, EMULATED], list(parts))


def rows_run(place, side, number, tps):
    figures = {"tps": tps, "wal_bytes_a_commit": 100}
    return Run(place.name, side, number, {"row_bytes": 24}, figures, {"name": AWKWARD}, None)


@pytest.fixture(scope="module")
def sample():
    runs = [rows_run(DISK, "stock", number, tps) for number, tps in enumerate((1000, 4000, 1500))]
    return study(
        Outcome("rows", "interrupted", runs=[*runs, rows_run(EMULATED, "mapped", 0, 9000)]),
        Outcome("cpu", "skipped", reason=f"no perf in {AWKWARD}"),
    )


@pytest.fixture(scope="module")
def report(sample):
    return page.render(sample)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def words_of(svg):
    return "\n".join(ElementTree.fromstring(svg.encode()).itertext())


def test_names_stay_text_in_the_page_and_the_plots(report):
    found = Page(report.html)
    assert "script" not in found.tags
    assert {f"/mnt/{SHOWN}", f"Skipped: no perf in {SHOWN}", f"name = {SHOWN}"} <= {*found.texts}
    assert f" on {SHOWN}" in words_of(report.plots["4-rows"])
    assert "/mnt" not in report.plots["4-rows"]


def test_the_page_refers_to_nothing_outside_itself(report):
    found = Page(report.html)
    links = [value for name, value in found.attributes if name.endswith(("href", "src"))]
    assert links and all(link.startswith("#") for link in links)
    assert "svg" in found.tags and not found.tags & {"link", "img", "image", "iframe"}


def test_a_part_cut_short_shows_its_medians_and_a_skipped_one_has_no_plot(report):
    assert list(report.plots) == ["4-rows"]
    assert "1,500 (1,000 to 4,000)" in Page(report.html).texts
    assert "Interrupted." in report.html


def test_a_plot_names_the_stand_ins_that_it_shows(report):
    words = words_of(report.plots["4-rows"])
    assert "EMULATED persistent memory" in words
    assert "SIMULATED" not in words


def test_a_saved_study_is_drawn_again_and_never_overwritten(sample, report, tmp_path, capsys):
    saved, output = tmp_path / "saved.json", tmp_path / AWKWARD
    saved.write_text(json.dumps(asdict(sample)))
    arguments = ["study", f"--from={saved}", f"--output={output}", "--svg"]
    assert cli.main(arguments) == 0
    assert SHOWN in capsys.readouterr().out
    assert (output / "report.html").read_text("utf-8") == report.html
    assert (output / "plots" / "4-rows.svg").read_text("utf-8") == report.plots["4-rows"]

    (output / "report.html").write_text("mine")
    assert cli.main(arguments) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert (output / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    "contents",
    [
        "",
        "[]",
        json.dumps(asdict(replace(study(), benchmark="commit"))),
        json.dumps(asdict(replace(study(), schema_version=2))),
        json.dumps(asdict(study(Outcome("rows", runs=[rows_run(DISK, "stock", 0, "fast")])))),
    ],
    ids=["empty", "list", "other benchmark", "later version", "not a number"],
)
def test_what_is_not_a_study_is_refused(contents, tmp_path, capsys):
    (tmp_path / "saved").write_text(contents)
    assert cli.main(["study", f"--from={tmp_path}/saved", f"--output={tmp_path}/out"]) == 1
    assert "is not a study" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--duration=90", "such as 90s, 10m or 4h"),
        ("--duration=0h", "such as 90s, 10m or 4h"),
        ("--duration=169h", "from 1s to 168h"),
        ("--part=row", "invalid choice"),
        ("--pmem-dir=/no/such/place", "is not a directory"),
    ],
)
def test_bad_arguments_are_named(argument, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["study", argument])
    assert message in capsys.readouterr().err


def test_a_flag_that_drawing_would_ignore_is_refused(capsys):
    assert cli.main(["study", "--from=study.json", "--part=rows"]) == 1
    assert "leave out --part" in capsys.readouterr().err


def test_durations():
    assert [command.duration(given) for given in ("90s", "10m", "4h")] == [90, 600, 14400]


def test_list_has_all_ten_plots(capsys):
    assert cli.main(["study", "--list"]) == 0
    out = capsys.readouterr().out
    assert all(f" {number}. " in out for number in range(1, 11))


def test_every_side_leads_a_round_in_turn():
    [part] = [part for part in PARTS if part.name == "rows"]
    trials = [t for t in part.trials(replace(QUICK, rounds=4), DISK) if t.case["row_bytes"] == 24]
    leaders = [next(turns).side for _, turns in groupby(trials, lambda trial: trial.round)]
    assert leaders == ["stock", sides.DISK, sides.RING, sides.ASYNCHRONOUS]


def test_hours_of_readings_take_bounded_room_and_keep_a_stall():
    readings = trace.Trace(4 * 3600)
    for second in range(5 * 3600):
        readings.add(second, tps=0 if second == 70 else 600)
    assert len(readings.samples) == trace.MAX_SAMPLES
    stalled = {"seconds": 90, "readings": 60, "tps": 590, "tps_min": 0, "tps_max": 600}
    assert readings.samples[1] == pytest.approx(stalled)


def test_the_restart_is_plotted_from_the_launch_with_the_end_of_the_catch_up():
    samples = restart.samples(Timeline(0, [(end, 0) for end in (0.6, 0.7, 1.2, 61)]), 60)
    assert [(s["tps"], s["commits"]) for s in samples[:5]] == [
        (0, 0),
        (0, 0),
        (8, 2),
        (0, 2),
        (4, 3),
    ]
    assert samples[-1] == {"seconds": 60, "tps": 0, "commits": 3}

    figures = {"wal_bytes": 500 << 20, "caught_up_s": 2}
    run = Run(SIMULATED.name, "walspeed", 0, {"duration_s": 60}, figures, {}, None, samples)
    words = words_of(page.render(study(Outcome("restart", runs=[run]))).plots["10-restart"])
    assert "500 MB of WAL; none cached" in words
    assert "walspeed has rebuilt every page" in words


def test_a_study_that_an_earlier_release_saved_is_read():
    saved = asdict(study())
    del saved["plan"]["restart_s"]
    assert results.from_json(saved).plan.seconds == QUICK.seconds


def test_a_sample_counts_for_its_innermost_activity():
    samples = [
        ["memcpy", "XLogInsertRecord", "XLogInsert", "heap_insert"],
        ["pwrite64", "XLogWrite.isra.0", "AdvanceXLInsertBuffer", "XLogInsert"],
        ["XLogFileInitInternal", "XLogWrite", "XLogFlush"],
        ["[unknown]", "XLogInsertAllowed"],
    ]
    script = "\n\n".join("\n".join(f"\t  5a3f0 {name}" for name in stack) for stack in samples)
    found = [cpu.activity(stack) for stack in perf.parse_stacks(f"\n{script}\n\n")]
    assert found == [cpu.INSERTING, cpu.FLUSHING, cpu.PREPARING, cpu.OTHER]


@pytest.mark.parametrize(
    ("logging_ms", "expected_kb"),
    [((1, 1, 4), 64), ((4, 1, 4), 64), ((1, 1, 1), None), ((4, 4, 4), None), ((1, 4, 1), None)],
)
def test_the_break_even_is_where_syncing_stays_cheaper(logging_ms, expected_kb):
    points = [(kb, ms, 2) for kb, ms in zip((8, 32, 128), logging_ms, strict=True)]
    assert break_even.crossing(points) == pytest.approx(expected_kb)


def test_numbers():
    shown = [text.number(value) for value in (0, 12, 0.01234, 5.678, 12345.6)]
    assert shown == ["0", "12", "0.0123", "5.68", "12,346"]


def test_a_study_without_matplotlib_says_how_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert cli.main(["study", f"--output={tmp_path / 'report'}"]) == 1
    assert 'run "make" first' in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
