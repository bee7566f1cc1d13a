"""Runs the parts of a study in turn. One that cannot run, or fails, does not lose the rest."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta

from ..common.errors import FAILURES
from ..common.header import STOCK
from ..common.options import Options
from ..common.progress import Progress
from ..common.render import memory_warning
from ..common.text import printable
from ..common.workloads import INSERTS
from .lab import Lab, Trial, Unavailable
from .part import Part
from .places import MAIN
from .results import Outcome, Study
from .sides import DISK


def check_builds(study: Study, options: Options) -> None:
    """Fails unless each build starts, and is what it is taken for."""
    with ExitStack() as stack:
        lab = Lab(stack, options, study.plan)
        for name in (STOCK, DISK):
            trial = Trial(study.places[0], name, 0, {})
            with lab.server(trial.place, lab.side(trial), INSERTS, spares=0):
                pass


def _schedule(part: Part, outcome: Outcome, study: Study) -> list[Trial]:
    """The trials that can run. What cannot is written in the outcome."""
    plan, trials = study.plan, list[Trial]()
    data_mb = part.data_mb(plan)
    reason = part.unavailable_reason() or study.places[0].unavailable_reason(data_mb)
    for place in filter(part.uses_place, [] if reason else study.places):
        if lack := place.unavailable_reason(part.wal_mb(plan) + data_mb * (place.name == MAIN)):
            outcome.notes.append(f"{place.label}: skipped: {lack}")
        else:
            trials += part.trials(plan, place)
    if not trials:
        outcome.status, outcome.reason = "skipped", reason or "none of its places can be used"
    return trials


def _activity(part: Part, trial: Trial) -> str:
    case = "".join(f" {name}={value}" for name, value in trial.case.items())
    return f"{part.name} {trial.place.name}{case} round {trial.round + 1} {trial.side}"


def _run_part(
    part: Part, trials: Sequence[Trial], outcome: Outcome, lab: Lab, progress: Progress
) -> None:
    try:
        for trial in trials:
            progress.begin(_activity(part, trial))
            for run in part.measure(lab, trial):
                outcome.runs.append(run)
            progress.step_done(_activity(part, trial))
    finally:
        outcome.notes += dict.fromkeys(lab.notes)


def run(study: Study, parts: Sequence[Part], options: Options, save: Callable[[], None]) -> None:
    """Fills in the study's outcomes, and saves it after each part."""
    work = [(p, o, _schedule(p, o, study)) for p, o in zip(parts, study.parts, strict=True)]
    with Progress(sum(len(trials) for _, _, trials in work)) as progress:
        if study.hardware.disk_is_memory:
            progress.say(memory_warning(study.hardware))
        for part, outcome, trials in work:
            for line in filter(None, [outcome.reason, *outcome.notes]):
                progress.say(printable(f"{part.name}: {line}"))
            if timed := [t.case["duration_s"] for t in trials if "duration_s" in t.case]:
                total = timedelta(seconds=sum(timed))
                progress.say(f"{part.name}: {len(timed)} runs over time will take {total}")

        for part, outcome, trials in (each for each in work if each[2]):
            started = time.monotonic()
            outcome.status = "interrupted"  # unless it gets further
            try:
                with ExitStack() as stack:
                    _run_part(part, trials, outcome, Lab(stack, options, study.plan), progress)
                outcome.status = "done"
            except FAILURES as error:
                outcome.status = "skipped" if isinstance(error, Unavailable) else "failed"
                outcome.reason = str(error)
            except Exception:  # a bug, which is no reason to lose hours of other parts
                outcome.status, outcome.reason = "failed", traceback.format_exc()
            finally:
                outcome.seconds = time.monotonic() - started
            reason = f": {outcome.reason}" if outcome.reason else ""
            progress.say(
                printable(f"{part.name}: {outcome.status} after {outcome.seconds:.0f} s{reason}")
            )
            save()
