"""A user's own kernel, from PTX."""

import operator
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import _session, _tensor
from ._array import GPUArray
from .errors import Error

_INVALID_PTX = 218

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?")
_TYPE = re.compile(r"(?:\.align\s+(\d+)\s+)?\.([bsuf])(\d+)\b[^\[]*(?:\[\s*(\d+)\s*\])?")


class _Parameter(NamedTuple):
    kind: str
    nbytes: int
    alignment: int

    @classmethod
    def parse(cls, declaration: str) -> "_Parameter":
        found = _TYPE.search(declaration)
        if not found:
            raise ValueError(f"cannot pass the parameter `{declaration.strip()}`")
        alignment, kind, bits, count = found.groups()
        return cls(kind, int(bits) // 8 * int(count or 1), int(alignment or int(bits) // 8))

    def pack(self, value: object) -> bytes:
        """A `.b` parameter says nothing of its type, so it takes the value's."""
        if isinstance(value, _tensor.Tensor) and self.kind != "f" and self.nbytes == 8:
            return value.buffer.address.to_bytes(8, "little")
        if isinstance(value, bytes | np.generic) and (self.kind == "b" or type(value) is bytes):
            data = value if isinstance(value, bytes) else value.tobytes()
            if len(data) == self.nbytes:
                return data
        elif isinstance(value, int | float | np.integer | np.floating | np.bool_):
            is_float = isinstance(value, float | np.floating)
            if self.kind == "f" or (is_float and self.kind == "b"):
                return np.array(value, f"f{self.nbytes}").tobytes()
            if not is_float:
                # nvcc declares an `int` as `.u32`, so both signs must fit.
                return int(value).to_bytes(self.nbytes, "little", signed=int(value) < 0)
        given = "GPUArray" if isinstance(value, _tensor.Tensor) else type(value).__name__
        raise TypeError(f"a {given} does not fit .{self.kind}{self.nbytes * 8}")


class Kernel:
    """A kernel from PTX text or a file's `Path`. `name` picks one if there are several.

    It is loaded again when a fault has taken it, with its module's variables started afresh.
    """

    def __init__(self, ptx: str | bytes | os.PathLike[str], name: str | None = None) -> None:
        text = Path(ptx).read_bytes() if isinstance(ptx, os.PathLike) else ptx
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        self._ptx = text.removeprefix("\ufeff").rstrip("\0")
        entries = dict(_ENTRY.findall(_COMMENT.sub(" ", self._ptx)))
        if not entries:
            raise ValueError("the PTX has no .entry; to read a file, pass a pathlib.Path")
        if name is None and len(entries) == 1:
            (name,) = entries
        if name is None or name not in entries:
            wanted = "name a kernel" if name is None else f"there is no kernel {name!r}"
            raise ValueError(f"{wanted}: the PTX has {', '.join(entries)}")
        self.name: str = name
        try:
            _session.context().load(self._ptx)[name]
        except Error as error:
            if error.code == _INVALID_PTX:
                raise ValueError(str(error)) from None
            raise
        self._parameters = [_Parameter.parse(it) for it in entries[name].split(",") if it.strip()]

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"

    def __call__(
        self,
        *arguments: GPUArray | float | np.generic | bytes,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
    ) -> None:
        """Runs it and waits. An array is passed as its address, and `shared` is in bytes."""
        if len(arguments) != len(self._parameters):
            wanted = len(self._parameters)
            raise TypeError(f"{self.name} takes {wanted} arguments, not {len(arguments)}")
        held = [it._held() if isinstance(it, GPUArray) else it for it in arguments]
        context = _tensor.shared_context(held) or _session.context()
        packed = b""
        for number, (parameter, value) in enumerate(zip(self._parameters, held, strict=True), 1):
            try:
                packed += bytes(-len(packed) % parameter.alignment) + parameter.pack(value)
            except (TypeError, OverflowError) as error:
                raise type(error)(f"argument {number} of {self.name}: {error}") from None
        context.load(self._ptx)[self.name].launch(grid, block, packed, operator.index(shared))
        context.synchronize()
