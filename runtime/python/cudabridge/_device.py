"""The GPUs of the process's machine, each with one live context at a time."""

import contextlib
import operator
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from . import _failures, _library, _native
from ._context import Buffer, Context, Event, Function, Module, Stream
from .errors import DeviceLostError, Error

__all__ = ["Buffer", "Context", "Device", "Event", "Function", "Module", "Stream"]

T = TypeVar("T")

# `CUdevice_attribute`
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76

# What it takes to find no GPU. Without it, a loop that retries at once would hold time still.
_ABSENCE_SECONDS = 0.1

_devices: dict[int, "Device"] = {}


def _ask(question: Callable[..., T], *arguments: int) -> T:
    try:
        return question(_library.load(), *arguments)
    except _native.CallError as failure:
        error = _failures.explain(failure)
    if isinstance(error, DeviceLostError):
        with contextlib.suppress(ValueError):
            _library.load().sleep(_ABSENCE_SECONDS)
    raise error


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self._context: Context | None = None
        self._lock = threading.RLock()

    @property
    def name(self) -> str:
        return _ask(_native.Library.device_name, self.index)

    @property
    def capability(self) -> tuple[int, int]:
        return self._attribute(_MAJOR), self._attribute(_MINOR)

    @property
    def multiprocessors(self) -> int:
        return self._attribute(_MULTIPROCESSORS)

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        return self.context().memory()

    def utilization(self) -> int:
        """In per cent."""
        return _ask(_native.Library.sensors, self.index)[0]

    def temperature(self) -> int:
        """In degrees Celsius."""
        return _ask(_native.Library.sensors, self.index)[1]

    def context(self) -> Context:
        """The live context. After a fault it is a new one, for which the GPU must be back."""
        with self._lock:
            if self._context is None or not self._context.is_live:
                native = _ask(_native.Library.create_context, self.index)
                self._context = Context(native, self.index)
            return self._context

    def _attribute(self, which: int) -> int:
        return _ask(_native.Library.attribute, self.index, which)


def count() -> int:
    try:
        return _ask(_native.Library.device_count)
    except Error as error:
        if error.code == _failures.NO_DEVICE:
            return 0
        raise


def device(index: int = 0) -> Device:
    index = operator.index(index)
    if index not in _devices:
        present = _ask(_native.Library.device_count)
        if not 0 <= index < present:
            raise ValueError(f"there is no device {index}: the machine has {present}")
        _devices.setdefault(index, Device(index))
    return _devices[index]


def close_all(why: str) -> None:
    """Frees everything on every GPU. `why` is what the use of any of it will then say."""
    closing = list(_devices.values())
    _devices.clear()
    for gpu in closing:
        with gpu._lock:
            if gpu._context:
                gpu._context.close(Error(why))


def _leave_parent() -> None:
    """A forked child has a machine of its own, and perhaps a lock that no thread will release."""
    why = Error("the array belongs to the parent process, and a forked child cannot use it")
    for gpu in _devices.values():
        gpu._lock = threading.RLock()
        if gpu._context:
            gpu._context.abandon(why)


os.register_at_fork(after_in_child=_leave_parent)
