"""One context and what it holds: memory, streams, events and kernels. A fault ends them all.

Each is released when its last reference goes. Every wait can be interrupted by Ctrl-C.
"""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _failures, _native
from .errors import ArrayLostError, Error, FaultError, OutOfMemoryError

T = TypeVar("T")
Native = _native.Context

_MOST_BYTES = 2**63

# `cudaDataType` and `cublasComputeType_t`
_MATRIX_TYPES = {"float32": 0, "float64": 1, "float16": 2}
_IN_SINGLE, _IN_DOUBLE, _IN_TF32 = 68, 70, 77


class Context:
    def __init__(self, native: Native, device: int) -> None:
        self.device = device
        self._native = native
        self._ending: Error | None = None
        self._modules: dict[str, Module] = {}
        self._default_stream = Stream(self, None)

    @property
    def is_live(self) -> bool:
        return self._ending is None

    def check(self) -> None:
        """Says why it has ended, if it has."""
        if self._ending:
            raise copy.copy(self._ending) from None

    def close(self, ending: Error) -> None:
        self._ending = self._ending or ending
        self._native.destroy()

    def abandon(self, ending: Error) -> None:
        self._ending = self._ending or ending
        self._native.abandon()

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        self.check()
        try:
            return method(self._native, *arguments)
        except _native.CallError as failure:
            error = _failures.explain(failure)
        if isinstance(error, FaultError):
            text = f"the array was lost in an earlier fault, and must be made again; {error}"
            self.close(ArrayLostError(text, error.code, error.cause))
        else:
            # Another thread may have ended it during the call.
            self.check()
        raise error

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes it the calling thread's, for calls made straight to the library."""
        self.call(Native.push)
        try:
            yield
        finally:
            self._native.pop()

    def synchronize(self) -> None:
        """Waits for every stream."""
        self._default_stream.synchronize()

    def memory(self) -> tuple[int, int]:
        self.synchronize()
        return self.call(Native.memory)

    def allocate(self, nbytes: int) -> "Buffer":
        if nbytes == 0:
            self.synchronize()
            return Buffer(self, None, 0)
        with contextlib.suppress(OutOfMemoryError):
            return Buffer(self, self.call(Native.allocate, min(nbytes, _MOST_BYTES)), nbytes)
        gc.collect()
        free, total = self.memory()
        try:
            return Buffer(self, self.call(Native.allocate, min(nbytes, _MOST_BYTES)), nbytes)
        except OutOfMemoryError as error:
            text = f"out of memory on the GPU: {nbytes:,} bytes wanted, {free:,} of {total:,} free"
            raise OutOfMemoryError(text, error.code) from None

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """The memory is numpy's, so it is still there, as pageable, when the context has ended."""
        memory = np.zeros(nbytes, np.uint8)
        if nbytes == 0:
            return memory
        pin = self.call(Native.pin, memory.ctypes.data, nbytes, memory)
        return np.asarray(SimpleNamespace(__array_interface__=memory.__array_interface__, pin=pin))

    def stream(self) -> "Stream":
        """It runs beside other streams, but takes turns with work that names none."""
        return Stream(self, self.call(Native.create_stream))

    def upload(self, address: int, array: NDArray[Any], stream: "Stream | None" = None) -> None:
        array = np.ascontiguousarray(array)
        self.copy(address, array.ctypes.data, array.nbytes, stream)

    def download(self, array: NDArray[Any], address: int, stream: "Stream | None" = None) -> None:
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise ValueError("a download needs a contiguous array that can be written")
        self.copy(array.ctypes.data, address, array.nbytes, stream)

    def copy(self, to: int, source: int, nbytes: int, stream: "Stream | None" = None) -> None:
        if stream is None:
            # The copy would wait too, but deaf to Ctrl-C.
            self.synchronize()
        self.call(Native.copy, (to, source), nbytes, stream and self._own(stream).handle)

    def clear(self, address: int, nbytes: int, stream: "Stream | None" = None) -> None:
        self.call(Native.clear, address, nbytes, self._own(stream).handle)

    def load(self, ptx: str) -> "Module":
        """A text is loaded once, and stays as long as the context."""
        if ptx not in self._modules:
            self._modules.setdefault(ptx, Module(self, self.call(Native.load, ptx)))
        return self._modules[ptx]

    def gemm(
        self,
        m: int,
        n: int,
        k: int,
        a: int,
        b: int,
        c: int,
        dtype: DTypeLike,
        out: DTypeLike | None = None,
        *,
        trans_a: bool = False,
        trans_b: bool = False,
        lda: int | None = None,
        ldb: int | None = None,
        ldc: int | None = None,
        batches: int = 1,
        strides: tuple[int, int, int] = (0, 0, 0),
        alpha: float = 1.0,
        beta: float = 0.0,
        tf32: bool = False,
        stream: "Stream | None" = None,
    ) -> None:
        """Queues `c = alpha * a @ b + beta * c` on row-major floats. `out` is the type of `c`."""
        given, wanted = np.dtype(dtype).name, np.dtype(dtype if out is None else out).name
        if given == "float64":
            compute, factor = _IN_DOUBLE, "float64"
        else:
            compute, factor = _IN_TF32 if tf32 and given == "float32" else _IN_SINGLE, "float32"
        factors = [np.array([value, 0], factor).tobytes()[:8] for value in (alpha, beta)]
        # cuBLAS is column-major, in which the same bytes are the product of b and a.
        matrices = [
            (b, _MATRIX_TYPES[given], ldb or (k if trans_b else n), strides[1]),
            (a, _MATRIX_TYPES[given], lda or (m if trans_a else k), strides[0]),
            (c, _MATRIX_TYPES[wanted], ldc or n, strides[2]),
        ]
        modes = (int(trans_b), int(trans_a), compute)
        self.call(
            Native.gemm, self._own(stream).blas(), (n, m, k, batches), modes, factors, matrices
        )

    def _own(self, stream: "Stream | None") -> "Stream":
        if stream is None:
            return self._default_stream
        stream.context.check()
        return stream


class Buffer:
    """Memory on the GPU. It is freed behind all the work that is queued by then."""

    def __init__(self, context: Context, resource: _native.Resource | None, nbytes: int) -> None:
        self.context = context
        self.address = resource.handle if resource else 0
        self.nbytes = nbytes
        self._resource = resource


class Stream:
    def __init__(self, context: Context, resource: _native.Resource | None) -> None:
        self.context = context
        self.handle = resource.handle if resource else 0
        self._blas: _native.Resource | None = None
        self._resource = resource

    def synchronize(self) -> None:
        self.context.call(Native.wait_for_stream, self.handle)

    def record(self) -> "Event":
        return Event(self.context, self.context.call(Native.record, self.handle))

    def wait(self, event: "Event") -> None:
        """Later work in this stream starts after `event`."""
        event.context.check()
        self.context.call(Native.order_after, self.handle, event.handle)

    def blas(self) -> int:
        """A cuBLAS handle whose work goes in this stream."""
        if self._blas is None:
            made = self.context.call(Native.create_blas, self.handle)
            # Another thread may by now be using one.
            self._blas = self._blas or made
        return self._blas.handle


class Event:
    def __init__(self, context: Context, resource: _native.Resource) -> None:
        self.context = context
        self.handle = resource.handle
        self._resource = resource

    def synchronize(self) -> None:
        self.context.call(Native.wait_for_event, self.handle)

    def elapsed_ms(self, start: "Event") -> float:
        return self.context.call(Native.elapsed_ms, start.handle, self.handle)


class Module:
    def __init__(self, context: Context, handle: int) -> None:
        self._context = context
        self._handle = handle
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> "Function":
        if name not in self._functions:
            handle = self._context.call(Native.function, self._handle, name)
            self._functions[name] = Function(self._context, handle)
        return self._functions[name]


class Function:
    def __init__(self, context: Context, handle: int) -> None:
        self._context = context
        self._handle = handle

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        arguments: bytes,
        shared: int = 0,
        stream: Stream | None = None,
    ) -> None:
        """Queues it. The arguments are laid out as in a C struct."""
        shape, queue = (_sides(grid), _sides(block), shared), self._context._own(stream)
        self._context.call(Native.launch, self._handle, shape, arguments, queue.handle)


def _sides(size: int | Sequence[int]) -> list[int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    if not 1 <= len(sides) <= 3 or not all(0 < side < 2**32 for side in sides):
        raise ValueError(f"a grid or a block has one to three positive sides, not {size}")
    return sides + [1] * (3 - len(sides))
