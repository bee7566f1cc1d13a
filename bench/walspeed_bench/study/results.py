"""What a study found. The fields of these classes are the JSON schema."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..common.counters import Counters
from ..common.header import SCHEMA_VERSION, Header
from ..common.machine import Hardware
from .places import Place
from .plan import Plan

BENCHMARK = "study"

Status = Literal["done", "skipped", "failed", "interrupted", "not run"]
Figures = dict[str, float]


@dataclass(frozen=True)
class Run:
    place: str
    side: str
    round: int
    case: dict[str, Any]  # what else the part varies
    figures: Figures
    settings: dict[str, str]  # all that the server was given
    counters: Counters | None
    samples: list[Figures] = field(default_factory=list)


@dataclass
class Outcome:
    """Of one part. It keeps the runs that were finished, whatever became of the rest."""

    name: str
    status: Status = "not run"
    reason: str | None = None
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    seconds: float = 0
    runs: list[Run] = field(default_factory=list)


@dataclass(frozen=True)
class Study(Header):
    plan: Plan
    places: list[Place]
    parts: list[Outcome]


def from_json(data: Any) -> Study:
    """Raises LookupError, TypeError or ValueError if the data is not a study."""
    if (data["benchmark"], data["schema_version"]) != (BENCHMARK, SCHEMA_VERSION):
        raise ValueError(f"it is of {data['benchmark']}, schema version {data['schema_version']}")
    nested = {
        "hardware": Hardware(**data["hardware"]),
        "plan": Plan(**data["plan"]),
        "places": [Place(**place) for place in data["places"]],
        "parts": [
            Outcome(**part | {"runs": [Run(**run) for run in part["runs"]]})
            for part in data["parts"]
        ],
    }
    return Study(**data | nested)
