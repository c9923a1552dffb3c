import os
import signal
import subprocess
import sys
import textwrap

import cudabridge as cb
import pytest
from hypothesis import HealthCheck, settings

# A job in the background ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "250")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def gpu(tmp_path_factory, monkeypatch):
    """The library is started, and no machine of the person who runs the tests is touched."""
    monkeypatch.setenv("EGPUSIM_HOME", str(tmp_path_factory.mktemp("home")))
    cb.init()


@pytest.fixture
def python(tmp_path):
    """Runs a program, perhaps under another, and gives what it wrote once it has succeeded."""

    def run(program, under=()):
        source = "import cudabridge as cb, numpy as np\n" + textwrap.dedent(program)
        command = [*under, sys.executable, "-c", source]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
