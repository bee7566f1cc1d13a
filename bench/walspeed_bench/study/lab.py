"""The scratch space, servers and loads of one part of a study."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from walspeed_harness.cluster import Cluster, Settings, make_server_dir, scratch_dir, setting_text

from ..commit import runs
from ..commit.cases import LoadCase
from ..common import counters, testbed
from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.header import STOCK, WALSPEED
from ..common.interrupts import enter_whole
from ..common.media import Medium
from ..common.options import Options
from ..common.testbed import Side, Testbed
from ..common.workloads import Workload
from ..replay.prepared import Store
from ..replay.recovery import Bed
from . import sides
from .places import MAIN, Place
from .plan import Plan
from .results import Figures, Run


class Unavailable(BenchError):
    """This machine cannot run the part, which is nobody's failure."""


@dataclass(frozen=True)
class Trial:
    """One side's turn."""

    place: Place
    side: str
    round: int
    case: Mapping[str, Any]

    def run(self, side: Side, figures: Figures, found: Counters | None, **case: object) -> Run:
        settings = {name: setting_text(value) for name, value in side.settings.items()}
        whole_case = {**self.case, **case}
        return Run(self.place.name, side.name, self.round, whole_case, figures, settings, found)


class Lab:
    def __init__(self, stack: ExitStack, options: Options, plan: Plan) -> None:
        """Closing `stack` removes everything."""
        self.options, self.plan = options, plan
        self.testbed = Testbed(stack, options.directory, options.stock_bindir)
        self.sockets = enter_whole(stack, scratch_dir())
        self.notes: list[str] = []
        self._stack = stack
        self._roots: dict[str, Path] = {}

    def root(self, place: Place) -> Path:
        if place.name == MAIN or place.kind in ("simulated", "emulated"):
            return self.testbed.root(place.medium)
        if place.name not in self._roots and place.directory:
            self._roots[place.name] = enter_whole(self._stack, scratch_dir(Path(place.directory)))
        return self._roots[place.name]

    def side(self, trial: Trial, settings: Settings | None = None) -> Side:
        """The trial's side, with those settings and what it needs in that place."""
        side = sides.side(trial.side, self.options)
        wanted = dict(settings or {})
        if side.engine and trial.place.kind == "emulated":
            wanted["walspeed.pmem_emulation"] = "on"
        if side.engine == "ring":
            wanted["walspeed.ring_directory"] = self._rings(trial.place)
        return side.varied(side.name, wanted)

    def replaying_side(self, trial: Trial) -> Side:
        """Stock or walspeed, with no settings."""
        if trial.side == WALSPEED:
            return Side(WALSPEED, self.options.walspeed_bindir, {}, "auto")
        return Side(STOCK, self.options.stock_bindir, {})

    def bed(self) -> Bed:
        """For the runs of the replay benchmark. Each workload is prepared once."""
        prepared = make_server_dir(self.testbed.root(Medium.MACHINE) / "prepared")
        store = Store(prepared, self.testbed, self.options.stock_bindir, self.plan.percent)
        return Bed(self.testbed, store, self.sockets, self.options.stock_bindir)

    def _rings(self, place: Place) -> Path:
        return self.root(place) / "rings"

    def remove_rings(self, place: Place) -> None:
        shutil.rmtree(self._rings(place))

    def restored(self, place: Place, side: Side, workload: Workload, spares: int) -> Cluster:
        if place.kind == "pmem":  # stores to a mapping may leave a file's time as it is
            shutil.rmtree(self.root(place) / "primary-wal", ignore_errors=True)
        cluster = self.testbed.restored_at("primary", side, workload, self.root(place), spares)
        cluster.log.unlink(missing_ok=True)  # so that it tells of this run alone
        return cluster

    @contextmanager
    def server(
        self, place: Place, side: Side, workload: Workload, spares: int | None = None
    ) -> Iterator[Cluster]:
        """Running, from the workload's starting state. By default, with spares for one load."""
        if spares is None:
            spares = testbed.spare_segments(workload, self.plan.seconds)
        with self.restored(place, side, workload, spares) as cluster:
            cluster.start(side.settings)
            testbed.identify(cluster, side)
            cluster.bindir = self.options.stock_bindir  # one pgbench for every side
            yield cluster
            if side.engine == "ring":
                cluster.stop()  # only a drained ring is used again

    def load(
        self, cluster: Cluster, trial: Trial, side: Side, workload: Workload, clients: int
    ) -> Run:
        """Warms up, and times pgbench."""
        case = LoadCase(workload.name, "", workload, trial.place.medium, clients, None)
        run = runs.measure(cluster, case, side, trial.round, self.plan.seconds)
        check(run.counters, side, trial.place)
        figures = {
            "tps": run.tps,
            "mean_latency_ms": run.mean_latency_ms,
            "transactions": run.transactions,
            "wal_bytes": run.wal_bytes,
            "segments_at_start": run.segments_at_start,
            "segments_at_end": run.segments_at_end,
        }
        return trial.run(side, figures, run.counters, clients=clients)


def check(found: Counters | None, side: Side, place: Place) -> None:
    """Fails unless the side's engine did the work, on the medium of that place."""
    if found is None or side.engine is None:
        return
    counters.check(found, side.engine)
    counters.check_medium(found, place.medium)
    if place.kind == "pmem" and found["medium"] != "pmem":
        raise BenchError(
            f"walspeed did not use {place.directory} as persistent memory, so the run's figures "
            f"mean nothing: is libpmem installed? pg_stat_walspeed shows {found}"
        )
