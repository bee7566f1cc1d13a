"""Replayed to the same position, our files are stock's, byte for byte."""

import itertools
import re

import pytest

from rigs.datadir import differences, lsn_text, pages_ahead_of_min_recovery_point
from rigs.history import run_single_user
from rigs.replayer import totals
from support import everything
from support.modes import MODES, OFF, cases, chance, long

# What each build is held to. test_comparison.py says why "check" cannot be held to stock itself.
REFERENCE = {"check": ("check", OFF), "release": ("stock", {})}

MAIN = ["images", "no-images"]


def stop_points(history, seed):
    """A record from each stretch between checkpoints."""
    rng = chance(seed)
    stretches = itertools.groupby(history.records(), lambda record: "CHECKPOINT" in record.kind)
    stops, has_checkpoint = [], False
    for is_checkpoint, group in stretches:
        records = list(group)
        if is_checkpoint:
            has_checkpoint |= any(
                record.kind != "XLOG/CHECKPOINT_REDO" and record.position > history.start
                for record in records
            )
        elif has_checkpoint:
            # First a kind, so that rare records are stopped at as often as common ones.
            kind = rng.choice(sorted({record.kind for record in records}))
            stops.append(rng.choice([each for each in records if each.kind == kind]).position)
            has_checkpoint = False
    return [{"recovery_target_lsn": lsn_text(stop)} for stop in stops]


def named_targets(history):
    """Each other kind of target, inclusive and not, at the end of a chapter of its own."""
    kinds = [("name", True), *itertools.product(["xid", "time", "lsn"], [True, False])]
    return [
        {f"recovery_target_{kind}": history.notes[chapter.__name__][kind]}
        | {"recovery_target_inclusive": inclusive}
        for chapter, (kind, inclusive) in zip(everything.CHAPTERS, kinds, strict=False)
    ]


def outcome(replayer):
    """The files, and what the log says of where redo stopped."""
    said = re.findall(
        r"(?:recovery stopping|redo done at \S+).*?(?= system|$)", replayer.log(), re.M
    )
    return replayer.snapshot() | {"the log": "\n".join(said)}


def outcomes(replayer, targets, settings):
    for target in targets:
        replayer.to_target(settings | target)
        yield outcome(replayer)


@pytest.fixture
def compare_at_targets(once, make_replayer, tally):
    def compare(name, label, targets, mode, build="check"):
        def reference(_):
            replayer = make_replayer(name, "archive", build=REFERENCE[build][0])
            return list(outcomes(replayer, targets, REFERENCE[build][1]))

        expected = once(f"{name}-{label}-{build}", reference)
        replayer = make_replayer(name, "archive", build=build)
        actual = outcomes(replayer, targets, MODES[mode].settings)
        for target, theirs, ours in zip(targets, expected, actual, strict=True):
            assert differences(theirs, ours) == [], target
            assert pages_ahead_of_min_recovery_point(replayer.cluster) == [], target
        counters = totals(replayer.cluster.log_text())
        MODES[mode].assert_used(counters)
        assert counters["pages_extended_ahead"] == 0
        tally("replay equal to stock's", {"stop points": len(targets)})

    return compare


@pytest.fixture
def expected_at_end(once, make_replayer):
    def get(name, start, build="check"):
        def reference(_):
            replayer = make_replayer(name, start, build=REFERENCE[build][0])
            replayer.to_end(REFERENCE[build][1])
            return outcome(replayer)

        return once(f"{name}-{start}-{build}", reference)

    return get


@pytest.mark.parametrize(
    ("name", "mode", "build", "seed"),
    [
        ("images", "worker", "check", 0),
        ("no-images", "direct-io_uring", "check", 0),
        ("no-images", "tiny", "check", 0),
        *(long("no-images", mode, "check", 0) for mode in ["hint", "worker", "sync", "no-helpers"]),
        *(long("images", mode, "check", 0) for mode in ["roomy", "io_uring", "direct-worker"]),
        *(long(name, "auto", "release", 1) for name in [*MAIN, "no-checksums"]),
        *(long(name, "io_uring", "release", 2) for name in MAIN),
    ],
)
def test_at_stop_points(recorded, compare_at_targets, name, mode, build, seed):
    targets = stop_points(recorded(name), seed)
    assert len(targets) > len(everything.CHAPTERS)
    compare_at_targets(name, f"stops{seed}", targets, mode, build)


@pytest.mark.quick
def test_at_each_kind_of_target(recorded, compare_at_targets):
    compare_at_targets("no-images", "named", named_targets(recorded("no-images")), "worker")


@pytest.mark.parametrize(
    ("name", "start", "mode", "build"),
    [
        *cases(
            [
                *(("no-images", "crash", mode, "check") for mode in MODES),
                *(("images", "crash", mode, "check") for mode in ["auto", "roomy", "io_uring"]),
                ("no-images", "crash", "direct-worker", "release"),
                *(
                    (name, start, "worker", "check")
                    for name in MAIN
                    for start in ["rerun", "standby"]
                ),
            ],
            [
                *(("images", "crash", mode, "check") for mode in MODES),
                *(("no-images", "rerun", mode, "check") for mode in ["io_uring", "tiny", "roomy"]),
                *(("checked", "crash", mode, "check") for mode in ["worker", "roomy"]),
                ("no-checksums", "rerun", "io_uring", "check"),
                *itertools.product(
                    MAIN, ["crash", "rerun", "archive"], ["roomy", "direct-worker"], ["release"]
                ),
            ],
        )
    ],
)
def test_at_the_end_of_wal(make_replayer, expected_at_end, tally, name, start, mode, build):
    def replay():
        replayer = make_replayer(name, start, build=build)
        replayer.to_end(MODES[mode].settings)
        assert differences(expected_at_end(name, start, build), outcome(replayer)) == []
        return totals(replayer.log())

    moved = MODES[mode].moved
    moved += "" if mode == "tiny" else " written_at_end"  # in a tiny pool, all may be clean
    moved += "" if start == "rerun" else " pages_extended_ahead"
    if start == "standby":  # whose redo does not end, and so logs no counters
        replay()
    else:
        MODES[mode]._replace(moved=moved).repeat_until_used(replay)
    tally("replay equal to stock's", {"ends of WAL": 1})


def test_in_single_user_mode(make_replayer):
    theirs, ours = (make_replayer("no-images", "crash") for _ in range(2))
    run_single_user(theirs.cluster, "", "-c", "walspeed.replay=off")
    run_single_user(ours.cluster, "", "-c", "walspeed.replay_reads=async")
    assert differences(outcome(theirs), outcome(ours)) == []
    counters = totals(ours.log())
    assert counters["records"] > 0
    assert counters["decoded_ahead"] == counters["written_by_cleaner"] == 0


@pytest.mark.parametrize("name", ["images", long("no-images")])
def test_the_recovered_cluster_is_sound(make_replayer, name):
    replayer = make_replayer(name, "crash")
    replayer.cluster.start(MODES["io_uring"].settings)
    everything.assert_intact(replayer.cluster, replayer.history)
