import pytest

from walspeed_bench import cli
from walspeed_harness import builds


@pytest.fixture
def commit_bench(work, capsys):
    """Runs `walspeed-bench commit` briefly with these flags, and returns what it printed."""

    def run(*flags):
        short = ["--seconds=1", f"--dir={work}", f"--walspeed-bindir={builds.bindir('check')}"]
        status = cli.main(["commit", *short, *flags])
        out, err = capsys.readouterr()
        assert status == 0, err
        return out

    return run
