"""The pytest plugin: the `egpu` fixture gives a test a machine of its own, and faults to inject."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from . import _library, _session

Value = str | float | bool


class Machine:
    """The simulated hardware under one test."""

    def restart(
        self,
        scenario: str | os.PathLike[str] = "",
        *,
        policy: Mapping[str, Value] | None = None,
        seed: int | None = None,
        **machine: Value,
    ) -> None:
        """Replaces it with a new one, from a scenario (text or a `Path`) or from its keys."""
        if isinstance(scenario, os.PathLike):
            scenario = Path(scenario).read_text(encoding="utf-8-sig")
        keys: dict[str, Value] = {} if seed is None else {"seed": seed}
        keys |= {f"machine.{key}": value for key, value in machine.items()}
        keys |= {f"policy.{key}": value for key, value in (policy or {}).items()}
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()
        ]
        _replace_machine("".join(lines) + scenario)
        _session.start()

    def inject(self, kind: str, duration: str | float | None = None, **keys: Value) -> None:
        """Applies a fault now. `duration` is a scenario's `for`: "800 ms", or seconds."""
        keys = {key.removesuffix("_"): value for key, value in keys.items()}
        if duration is not None:
            keys["for"] = duration if isinstance(duration, str) else f"{duration:.9f} s"
        gpu = int(keys.pop("gpu", 0))
        _library.load().inject(gpu, kind, [f"{key}={value}" for key, value in keys.items()])

    def sleep(self, seconds: float) -> None:
        """Lets simulated time pass."""
        _library.load().sleep(seconds)

    @property
    def time(self) -> float:
        """Simulated seconds since it was switched on."""
        return _library.load().time()


def _replace_machine(scenario: str | None) -> None:
    _session.stop("the array was on a machine that the egpu fixture has since replaced")
    _library.load().replace_machine(scenario)


def pytest_configure(config: pytest.Config) -> None:
    about = "egpu(scenario='', policy={}, seed=None, **machine): the machine of the egpu fixture"
    config.addinivalue_line("markers", about)


@pytest.fixture
def egpu(request: pytest.FixtureRequest) -> Iterator[Machine]:
    """A new machine, on which `cudabridge` is initialised. One that is shared is left alone."""
    marker = request.node.get_closest_marker("egpu")
    machine, was_started = Machine(), _session.is_started()
    try:
        machine.restart(*(marker.args if marker else ()), **(marker.kwargs if marker else {}))
        yield machine
    finally:
        _replace_machine(None)
        if was_started:
            _session.start()
