"""scripts/check_layers.py, on a toy build with the shape of ours."""

import json
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


def function(name, *callees):
    declarations = "".join(f"extern void {callee}(void);\n" for callee in callees)
    return f"{declarations}void\n{name}(void)\n{{\n{''.join(f'{c}();' for c in callees)}\n}}\n"


@pytest.fixture
def problems(tmp_path):
    """problems(files of src/, host=): what is reported. `host` is a file of PostgreSQL's."""
    backend, meson_dir = tmp_path / "source/src/backend", tmp_path / "check"
    meson_dir.mkdir()

    def check(files, host=""):
        commands = []
        sources = {backend / "walspeed" / name: text for name, text in files.items()}
        sources[backend / "host.c"] = host
        for path, text in sources.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        for number, path in enumerate(sources):
            if path.suffix == ".c" and not path.stem.endswith("_access"):
                commands.append({"file": str(path), "output": f"{number}.o"})
                compiler = ["cc", "-c", "-I", backend, path, "-o", f"{number}.o"]
                subprocess.run(compiler, cwd=meson_dir, check=True)
        (meson_dir / "compile_commands.json").write_text(json.dumps(commands))
        done = subprocess.run([SCRIPT, meson_dir], capture_output=True, text=True)
        assert (done.returncode != 0) == bool(done.stderr)
        return done.stderr.splitlines()

    return check


@pytest.mark.parametrize(
    ("user", "used", "allowed"),
    [
        ("commit/a", "os/b", True),
        ("walspeed", "replay/b", True),
        ("commit/choice", "commit/ring/b", True),
        ("replay/replay", "replay/archive/b", True),
        ("replay/redo/a", "replay/writes/b", True),
        ("replay/writes/a", "replay/stats", True),
        ("core/a", "pool/b", False),
        ("skip/a", "replay/b", False),
        ("commit/a", "walspeed", False),
        ("commit/ring/a", "commit/disk/b", False),
        ("replay/writes/a", "replay/reads/b", False),
        ("replay/records/a", "replay/redo/b", False),
        ("replay/archive/a", "replay/writes/b", False),
        ("replay/reads/a", "replay/progress", False),
    ],
)
def test_a_call_needs_no_include_to_count(problems, user, used, allowed):
    found = problems({f"{user}.c": function("f", "g"), f"{used}.c": function("g")})
    assert found == ([] if allowed else [f"{user} must not use {used}: g"])


def test_includes_and_macros_count_but_comments_and_declarations_do_not(problems):
    files = {
        "os/a.c": '#include "walspeed/core/b.h"\n#include "walspeed/seams.h"\n',
        "os/macro.h": "#define CALL() g()\n",
        "os/talk.h": "/* g() */\nextern void g(void);\n",
        "core/b.h": "",
        "core/b.c": function("g"),
        "seams.h": "extern void g(void);\n",
    }
    assert problems(files) == [
        "os/a must not use core/b: core/b.h",
        "os/macro must not use core/b: g",
    ]


def test_an_access_file_is_told_from_the_file_that_includes_it(problems):
    files = {
        "pool/a_access.c": function("lent", "g"),
        "core/b.c": function("f", "lent", "postgres"),
        "skip/c.c": function("g") + function("seam"),
    }
    host = function("postgres", "seam", "g") + '#include "walspeed/pool/a_access.c"\n'
    assert problems(files, host) == [
        "core/b must not use pool/a_access: lent",
        "pool/a_access must not use skip/c: g",
    ]


def test_a_cycle_within_a_room_is_shown_step_by_step(problems):
    calls = {"a": "b", "b": "c", "c": "a"}
    title, *steps = problems({f"core/{a}.c": function(a, b) for a, b in calls.items()})
    assert title == "these modules form a cycle:"
    assert sorted(steps) == [f"    core/{a} uses core/{b}: {b}" for a, b in calls.items()]


def test_a_new_room_must_be_given_its_place(problems):
    [found] = problems({"new/a.c": function("f", "g"), "os/b.c": function("g")})
    assert found.startswith("new/a is in no room")
