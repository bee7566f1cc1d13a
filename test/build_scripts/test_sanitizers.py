"""Under rigs.sanitizers a report fails a test, even one that ignores how its program ended."""

import os
import re
import subprocess
import sys
from pathlib import Path

PROGRAM = """
#include <stdlib.h>
int main(int argc, char **argv)
{
    char *volatile freed = malloc(1);

    free(freed);
    switch (argv[1][0])
    {
        case 'a': abort();
        case 'f': return *freed;
        case 's': return 1 << argc * 20;
    }
    return 0;
}
"""
TOYS = """
import subprocess, pytest
from walspeed_harness import builds

@pytest.mark.parametrize("deed", ["freed", "nothing", "shift", "abort"])
def test_toy(deed):
    assert builds.bindir("check").parent.name == "sanitize"
    subprocess.run(["./program", deed])
"""


def test_a_report_fails_the_test_that_caused_it_and_no_other(tmp_path):
    (tmp_path / "program.c").write_text(PROGRAM)
    (tmp_path / "test_toy.py").write_text(TOYS)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *flags, "program.c", "-o", "program"], cwd=tmp_path, check=True)
    root = Path(__file__).parents[2]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "rigs.sanitizers", "-rfE"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{root / 'test'}:{root / 'harness'}"},
        capture_output=True,
        text=True,
    )

    blamed = re.findall(r"^(?:ERROR|FAILED) \S+\[(\w+)\]", done.stdout, re.MULTILINE)
    assert (done.returncode, blamed) == (1, ["freed", "shift"]), done.stdout + done.stderr
    assert "heap-use-after-free" in done.stdout
    assert "shift_out_of_bounds" in done.stdout
