"""The files that a study leaves."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from ..common.errors import BenchError
from . import page, results
from .results import Study

JSON = "study.json"
REPORT = "report.html"
PLOTS = "plots"


class Output:
    def __init__(self, directory: Path, *, svg: bool) -> None:
        """Fails if the directory has results already."""
        self.directory, self._svg = directory, svg
        for name in (JSON, REPORT, PLOTS):
            if os.path.lexists(directory / name):
                raise BenchError(
                    f"{directory / name} exists, and results are never overwritten: name another "
                    "directory with --output"
                )

    def claim(self) -> None:
        """Fails unless the files can be written, and are not another study's by now."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            (self.directory / JSON).touch(exist_ok=False)
        except OSError as error:
            raise BenchError(
                f"cannot write results in {self.directory} ({error.strerror}): name another "
                "directory with --output"
            ) from None

    def write_json(self, study: Study) -> None:
        _replace(self.directory / JSON, json.dumps(asdict(study), indent=1) + "\n")

    def write_report(self, report: page.Report) -> None:
        _replace(self.directory / REPORT, report.html)
        if self._svg:
            (self.directory / PLOTS).mkdir(exist_ok=True)
            for name, svg in report.plots.items():
                _replace(self.directory / PLOTS / f"{name}.svg", svg)


def read(file: Path) -> tuple[Study, page.Report]:
    """A saved study, and its report drawn again."""
    try:
        study = results.from_json(json.loads(file.read_bytes()))
        return study, page.render(study)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise BenchError(
            f"{file} is not a study that this version can read ({error!r}): give --from the "
            f"{JSON} that a study wrote"
        ) from None


def _replace(file: Path, text: str) -> None:
    """A full disk or a crash leaves what was there."""
    draft = file.with_name(f".{file.name}.new")
    try:
        with draft.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
