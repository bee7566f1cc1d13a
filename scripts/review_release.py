"""usage: review_release.py REPOSITORY SRC CONFLICTS DIFF

Prints what needs review after rebase-patches has moved the series in REPOSITORY, and writes
PostgreSQL's changes to the files named to DIFF. CONFLICTS lists the subjects that conflicted.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from c_definitions import definitions, without_comments

# The layout of WAL and of pg_control, and each resource manager's records and their replay.
WAL_FORMAT = re.compile(
    r"src/include/.*/(\w*xlog\w*|rmgr\w*|pg_control)\.h"
    r"|src/backend/.*/(\w+xlog|xlogreader|xloginsert|rmgr)\.c"
)
REDO = re.compile(r"_redo(_|$)")
LINKED = re.compile(r"src/(backend|common|include|port)/.*\.[ch]")

WAL = "The WAL format and redo, which src/replay and the ring interpret"
PATCHED = "Files that the patches change"
USED = "Headers that src/ includes, and other code that it names"


class Repository:
    """Has "previous..series", the patches before the move, and "upstream..HEAD", after it."""

    def __init__(self, path: str) -> None:
        self.path = path

    def git(self, *arguments: str) -> str:
        command = ["git", "-C", self.path, *arguments]
        return subprocess.check_output(command, encoding="utf-8", errors="replace")

    def commits(self, span: str) -> list[tuple[str, str, str]]:
        """Each patch's number, commit and subject."""
        lines = self.git("log", "--reverse", "--format=%H %s", span).splitlines()
        parts = (line.partition(" ") for line in lines)
        return [(f"{n:04}", commit, subject) for n, (commit, _, subject) in enumerate(parts, 1)]

    def files(self, old: str, new: str) -> list[str]:
        return self.git("diff", "--name-only", "--no-renames", "-z", old, new).split("\0")[:-1]

    def hunks(self, commit: str, context: int) -> str:
        """A commit's change, without its positions."""
        diff = self.git("diff", f"--unified={context}", f"{commit}^", commit)
        return re.sub(r"^(@@|index) .*\n", "", diff, flags=re.M)

    def definitions(self, commit: str, file: str) -> dict[str, str]:
        exists = self.git("ls-tree", commit, "--", file)
        return definitions(self.git("show", f"{commit}:{file}")) if exists else {}

    def changed(self, old: str, new: str, file: str) -> dict[str, str]:
        """The definitions that differ, each with its old code if it had any."""
        if not file.endswith((".c", ".h")):
            return {}
        before, after = self.definitions(old, file), self.definitions(new, file)
        return {
            name: code
            for name, code in (after | before).items()
            if before.get(name) != after.get(name)
        }


def patches_to_review(repository: Repository, conflicts: list[str]) -> Iterator[str]:
    moved = {subject: (n, commit) for n, commit, subject in repository.commits("upstream..HEAD")}
    for number, old, subject in repository.commits("previous..series"):
        if subject not in moved:
            yield f"{number} {subject}: dropped; renumber the table in docs/internals/patches.md"
            continue
        number, new = moved.pop(subject)
        if subject in conflicts or repository.hunks(old, 0) != repository.hunks(new, 0):
            yield f"{number} {subject}: resolved by hand, or its own lines changed"
        elif repository.hunks(old, 3) != repository.hunks(new, 3):
            yield f"{number} {subject}: merged, as the lines around it changed"
    for subject, (number, _) in moved.items():
        yield f"{number} {subject}: new"


def upstream_changes(repository: Repository, src: Path) -> Iterator[tuple[str, str, list[str]]]:
    """The section, the file and the lines to show, for each change that may concern us."""
    ours = "\n".join(without_comments(file.read_text("utf-8")) for file in src.rglob("*.[ch]"))
    headers = {f"src/include/{name}" for name in re.findall(r'#include "(.*)"', ours)}
    names = set(re.findall(r"\w+", re.sub(r'"(\\.|[^"\\\n])*"', "", ours)))
    patches = defaultdict(list)
    for number, commit, _ in repository.commits("upstream..HEAD"):
        for file in repository.files(f"{commit}^", commit):
            patches[file].append((number, commit))

    for file in repository.files("previous", "upstream"):
        if file not in patches and not LINKED.fullmatch(file):
            continue
        touched = defaultdict(list)
        for number, commit in patches.get(file, []):
            for name in repository.changed(f"{commit}^", commit, file):
                touched[name].append(f"patch {number}")

        is_format = WAL_FORMAT.fullmatch(file)
        section = WAL if is_format else PATCHED if file in patches else USED
        whole_file = is_format or file in patches or file in headers
        lines, redo = [], []
        for name, code in repository.changed("previous", "upstream", file).items():
            # The *_access.c files see the statics of the patched files that include them.
            visible = file in patches or file.endswith(".h") or not code.startswith("static")
            reasons = touched[name] + ["named in src/"] * (visible and name in names)
            line = f"{name}  <- {', '.join(reasons)}" if reasons else name
            if REDO.search(name) and not is_format:
                redo.append(line)
            elif reasons or whole_file:
                lines.append(line)
        if redo:
            yield WAL, file, redo
        if lines or (whole_file and not redo):
            yield section, file, lines or ["(comments only)"] * file.endswith((".c", ".h"))


def print_section(title: str, lines: list[str]) -> None:
    print(title, *(f"  {line}" for line in lines or ["none"]), "", sep="\n")


def main(path: str, src: str, conflicts: str, diff: str) -> None:
    repository = Repository(path)
    conflicted = Path(conflicts).read_text("utf-8").splitlines()
    print_section("Patches that needed a merge", list(patches_to_review(repository, conflicted)))

    sections: dict[str, list[str]] = {WAL: [], PATCHED: [], USED: []}
    files = []
    for section, file, lines in upstream_changes(repository, Path(src)):
        sections[section] += [file, *(f"    {line}" for line in lines)]
        files.append(file)
    for title, lines in sections.items():
        print_section(title, lines)

    changes = ["diff", "--function-context", "previous", "upstream", "--", *files]
    Path(diff).write_text(repository.git(*changes) if files else "", "utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
