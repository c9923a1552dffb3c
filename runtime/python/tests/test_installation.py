"""What the wheel puts in its environment, used from a folder that is not the checkout."""

import importlib.metadata
import importlib.resources
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PREFIX = Path(sys.prefix)
EXAMPLE = Path(__file__).parent.parent / "examples/arrays.py"

PROGRAM = """
#include <cudabridge/cudabridge_python.h>
#include <stdio.h>
int main(void) { return cbpy_init() || puts(cbpy_device_name()) < 0; }
"""


@pytest.fixture
def run(tmp_path):
    def run(*command, **environment):
        environment = os.environ | environment
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_it_has_programs_types_and_extras(run):
    assert "1.0.0" in run(PREFIX / "bin/cudabridge-cli", "version")
    assert os.access(PREFIX / "bin/egpusim-nvcc", os.X_OK)
    assert (PREFIX / "lib/cmake/CudaBridge/CudaBridgeConfig.cmake").is_file()
    assert (importlib.resources.files("cudabridge") / "py.typed").is_file()
    extras = importlib.metadata.metadata("egpusim").get_all("Provides-Extra")
    assert sorted(extras) == ["embed", "nvcc"]


def test_scenarios_run(run):
    assert " 0 failed" in run(PREFIX / "bin/egpusim", "run", "bundled:kernels/recorded")


def test_the_example_runs_alone_and_under_exec(run):
    assert "[1. 3. 5. 7. 9.]" in run(sys.executable, EXAMPLE)
    under = [PREFIX / "bin/egpusim", "exec", "--require-gpu", "--gpu", "rtx3060", "--"]
    assert "RTX 3060" in run(*under, sys.executable, EXAMPLE)


@pytest.mark.parametrize("is_static", [False, True])
def test_a_c_program_builds_with_pkg_config(run, tmp_path, is_static):
    (tmp_path / "app.c").write_text(PROGRAM)
    query = ["pkg-config", "--cflags", "--libs", "cudabridge"] + ["--static"] * is_static
    flags = run(*query, PKG_CONFIG_PATH=str(PREFIX / "lib/pkgconfig"))
    if is_static:
        flags = flags.replace("-lcudabridge", shlex.quote(str(PREFIX / "lib/libcudabridge.a")))
    run("cc", "app.c", "-o", "app", *shlex.split(flags))
    assert "RTX 4090" in run(tmp_path / "app")
