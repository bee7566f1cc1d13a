"""What a plot shows, apart from how it is drawn."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from ..common.stats import Spread
from ..common.text import number
from .places import Place
from .results import Run


@dataclass(frozen=True)
class Line:
    name: str
    xs: Sequence[float]
    ys: Sequence[Spread]


@dataclass(frozen=True)
class Lines:
    x_label: str
    y_label: str
    lines: Sequence[Line]
    over_time: bool = False  # no markers, and x from zero
    x_sizes: bool = False  # x is in kB, on a logarithmic scale
    log_y: bool = False
    bands: bool = True  # shade the ranges
    marks: Sequence[tuple[float, str]] = ()  # vertical lines, and their names


@dataclass(frozen=True)
class Bars:
    label: str
    groups: Sequence[str]
    series: dict[str, dict[str, Spread]]  # by name, then by group
    stacked: bool = False


@dataclass(frozen=True)
class Panel:
    place: Place
    subtitle: str
    content: Lines | Bars


@dataclass(frozen=True)
class Chart:
    panels: Sequence[Sequence[Panel]]  # in rows
    headings: Sequence[str]  # of the table of its numbers
    rows: Sequence[Sequence[str]]
    text_columns: int  # the first so many; the rest hold numbers


@dataclass(frozen=True)
class Plot:
    number: int
    name: str
    title: str
    reading: str
    chart: Callable[["Runs"], Chart] = field(repr=False)


@dataclass(frozen=True)
class Runs:
    """Some runs of a part. A part that was cut short may have any of them."""

    runs: Sequence[Run]
    all_places: Sequence[Place]

    def __bool__(self) -> bool:
        return bool(self.runs)

    def where(self, wanted: Callable[[Run], bool]) -> "Runs":
        return Runs([run for run in self.runs if wanted(run)], self.all_places)

    def of(self, side: str) -> "Runs":
        return self.where(lambda run: run.side == side)

    def at(self, place: Place) -> "Runs":
        return self.where(lambda run: run.place == place.name)

    def having(self, **case: object) -> "Runs":
        return self.where(lambda run: case.items() <= run.case.items())

    def by_place(self) -> list[tuple[Place, "Runs"]]:
        return [(place, runs) for place in self.all_places if (runs := self.at(place))]

    def by_side(self, order: Iterable[str]) -> list[tuple[str, "Runs"]]:
        return [(side, runs) for side in order if (runs := self.of(side))]

    def by(self, key: str) -> list[tuple[int, "Runs"]]:
        """By a number in their case, in rising order."""
        values = sorted({run.case[key] for run in self.runs})
        return [(value, self.having(**{key: value})) for value in values]

    def spread(self, figure: str) -> Spread:
        values = [run.figures[figure] for run in self.runs]
        return Spread(median(values), min(values), max(values))

    def cell(self, figure: str) -> str:
        """The median, and the range if there is one."""
        if figure not in self.runs[0].figures:
            return ""
        found = self.spread(figure)
        ends = f" ({number(found.min)} to {number(found.max)})" * (found.min != found.max)
        return number(found.median) + ends

    def cells(self, *figures: str) -> list[str]:
        return [self.cell(figure) for figure in figures]

    def line(self, name: str, key: str, figure: str, x_unit: int = 1) -> Line:
        points = self.by(key)
        return Line(name, [x * x_unit for x, _ in points], [at.spread(figure) for _, at in points])
