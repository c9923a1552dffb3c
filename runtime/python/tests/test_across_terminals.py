"""One machine that stays up, with a program in each of several terminals."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

LOOP = Path(__file__).parent.parent / "examples/matmul_loop.py"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def status():
    return json.loads(run("cudabridge-cli", "status", "--json"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def loop(gpu, tmp_path):
    """The example, running on a machine that is up, and what gives its output so far."""
    run("cudabridge-cli", "connect")
    output = tmp_path / "output"
    with output.open("w") as file:
        process = subprocess.Popen([sys.executable, LOOP, "512"], stdout=file)
    try:
        wait_until(lambda: "product 2: mean 512" in output.read_text())
        yield process, output.read_text
    finally:
        process.kill()
        process.wait()
        subprocess.run(["egpusim", "down"], capture_output=True, timeout=60, check=False)


def test_the_loop_heats_the_gpu_and_outlives_a_pulled_cable(loop):
    process, output = loop
    at_first = status()["health"]["temperature"]
    wait_until(lambda: status()["health"]["temperature"] > at_first)

    run("egpusim", "inject", "link-drop", "--for", "800ms")
    wait_until(lambda: "the GPU is lost: unexpected-disconnect" in output())
    wait_until(lambda: "mean 512" in output().rpartition("lost")[2])
    assert status()["state"] == "Connected"
    story = run("cudabridge-cli", "log", "--lines", "100").lower().partition("link-drop")[2]
    assert "connected" in story.partition("recovering")[2]

    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 0


def test_a_program_whose_machine_is_stopped_can_join_the_next(python):
    program = """
        import subprocess
        def egpusim(*words):
            subprocess.run(["egpusim", *words], check=True, capture_output=True)
        try:
            egpusim("up")
            cb.init()
            old = cb.ones(3)
            egpusim("down")
            try:
                old.sum()
            except cb.DeviceLostError:
                cb.shutdown()
            egpusim("up", "--gpu", "rtx3060")
            cb.init()
            print(cb.ones(3).sum())
        finally:
            egpusim("down")
    """
    assert python(program).stdout.endswith("RTX 3060 (Simulated)\n3.0\n")
