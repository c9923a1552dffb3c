"""Elements on the GPU, and the kernels that make them. Shapes and types follow numpy's own rules.

Each function waits for its kernels, so a fault is raised by the operation that it hit.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._context import Buffer, Context

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]
Axis = int | tuple[int, ...] | None

REDUCTIONS = ("sum", "mean", "max", "min")
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
ELEMENTWISE = (np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, *COMPARISONS)

# Products of floats with this many multiplications or more go to cuBLAS, whose sizes are 32 bits.
_FEWEST_FOR_BLAS = 2**15
_MOST_FOR_BLAS = 2**31 - 1


@dataclass(frozen=True)
class Tensor:
    """Holding one keeps its memory, even if another thread frees the array that it came from."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def context(self) -> Context:
        return self.buffer.context

    @property
    def native(self) -> tuple[int, str, Shape]:
        return self.buffer.address, _name(self.dtype), self.shape

    def shaped(self, shape: Iterable[int]) -> "Tensor":
        return replace(self, shape=tuple(shape))


# Python's own numbers take the type of the other operand, and numpy's keep theirs.
Operand = Tensor | np.generic | int | float


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    """numpy works it out afresh each time, and slowly."""
    return dtype.name


def supported(dtype: DTypeLike) -> np.dtype[Any]:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(
            f"the GPU has no dtype {dtype}: it has bool, integers, float16, float32 and float64"
        )
    return np.dtype(_name(dtype))


def to_shape(shape: ShapeLike) -> Shape:
    sides = shape if np.iterable(shape) else [shape]
    # numpy checks a shape in making this view, which takes no memory.
    return np.broadcast_to(False, tuple(map(operator.index, sides))).shape


def empty(context: Context, shape: Shape, dtype: DTypeLike) -> Tensor:
    dtype = supported(dtype)
    return Tensor(context.allocate(math.prod(shape) * dtype.itemsize), dtype, shape)


def shared_context(operands: Iterable[object]) -> Context | None:
    contexts = [operand.context for operand in operands if isinstance(operand, Tensor)]
    for context in contexts:
        context.check()
        if context is not contexts[0]:
            devices = f"{contexts[0].device} and {context.device}"
            raise ValueError(f"the arrays are on different devices, {devices}")
    return contexts[0] if contexts else None


def _run(result: Tensor, launches: Iterable[_native.Launch]) -> Tensor:
    for launch in launches:
        kernel = result.context.load(launch.ptx)[launch.name]
        kernel.launch(launch.grid, launch.block, launch.arguments)
    result.context.synchronize()
    return result


def upload(context: Context, array: NDArray[Any]) -> Tensor:
    result = empty(context, array.shape, array.dtype)
    context.upload(result.buffer.address, array.astype(result.dtype, order="C", copy=False))
    return result


def download(tensor: Tensor) -> NDArray[Any]:
    array = np.empty(tensor.shape, tensor.dtype)
    tensor.context.download(array, tensor.buffer.address)
    return array


def _map(name: str, operands: Sequence[Operand], types: Sequence[Any], result: Tensor) -> Tensor:
    def described(operand: Operand, dtype: np.dtype[Any]) -> tuple[Any, str]:
        if isinstance(operand, Tensor):
            return operand.native, _name(dtype)
        return int.from_bytes(np.array(operand, dtype).tobytes(), "little"), _name(dtype)

    return _run(result, _native.map(name, list(map(described, operands, types)), result.native))


def full(context: Context, shape: Shape, value: int, dtype: DTypeLike) -> Tensor:
    result = empty(context, shape, dtype)
    return _map("copy", [value], [result.dtype], result)


def random(context: Context, shape: Shape, dtype: DTypeLike, seed: int) -> Tensor:
    if supported(dtype).kind != "f":
        raise TypeError(f"numbers from 0 to 1 need a float dtype, not {np.dtype(dtype)}")
    result = empty(context, shape, dtype)
    return _run(result, _native.random(seed, result.native))


def cast(tensor: Tensor, dtype: DTypeLike, shape: Shape | None = None) -> Tensor:
    """A copy, broadcast to `shape`."""
    result = empty(tensor.context, tensor.shape if shape is None else shape, dtype)
    return _map("copy", [tensor], [result.dtype], result)


def transpose(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    result = empty(tensor.context, tuple(tensor.shape[axis] for axis in axes), tensor.dtype)
    return _run(result, _native.transpose(tensor.native, axes, result.native))


def elementwise(context: Context, function: np.ufunc, operands: Sequence[Operand]) -> Tensor:
    def kind(operand: Operand) -> Any:
        return operand.dtype if isinstance(operand, Tensor | np.generic) else type(operand)

    *types, dtype = map(supported, function.resolve_dtypes((*map(kind, operands), None)))
    if function in COMPARISONS and any(map(_is_beyond, operands, types)):
        # Such a number is above or below every element, as an infinity is.
        operands = [_infinity_like(it) if type(it) is int else it for it in operands]
        types = [np.dtype(np.float64)] * len(operands)
    shape = _broadcast(*(it.shape for it in operands if isinstance(it, Tensor)))
    return _map(function.__name__, operands, types, empty(context, shape, dtype))


def _is_beyond(operand: Operand, dtype: np.dtype[Any]) -> bool:
    if type(operand) is not int or dtype.kind not in "iu":
        return False
    return not np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max


def _infinity_like(number: int) -> float:
    return math.inf if number > 0 else -math.inf


def _broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        named = " and ".join(map(str, shapes))
        raise ValueError(f"shape mismatch: {named} cannot be broadcast together") from None


def reduce(
    tensor: Tensor, name: str, axis: Axis, dtype: DTypeLike | None, keepdims: bool
) -> Tensor:
    if name not in REDUCTIONS:
        raise ValueError(f"unknown reduction {name!r}: it is one of {', '.join(REDUCTIONS)}")
    shape, every = tensor.shape, range(len(tensor.shape))
    # As in numpy, a lone axis 0 or -1 of an array with none means all of it.
    is_whole = axis is None or (not shape and name != "mean" and axis in (0, -1))
    axes = list(every) if is_whole else sorted(normalize_axis_tuple(axis, len(shape)))  # type: ignore[arg-type]
    length = math.prod(shape[index] for index in axes)
    if length == 0 and name in ("max", "min"):
        raise ValueError(f"a zero-size array has no {name}")
    if dtype is None:
        dtype = getattr(np.zeros(1, tensor.dtype), name)().dtype
    elif supported(dtype) != tensor.dtype:
        tensor = cast(tensor, dtype)

    kept = [index for index in every if index not in axes]
    if axes and axes[-1] - axes[0] >= len(axes):
        tensor, first = transpose(tensor, axes + kept), 0
    else:
        first = axes[0] if axes else 0
    before, after = tensor.shape[:first], tensor.shape[first + len(axes) :]
    source = tensor.shaped((math.prod(before), length, math.prod(after)))
    result = empty(tensor.context, before + after, dtype)
    scratch = tensor.context.allocate(_native.reduction_scratch(name, source.native, result.native))
    _run(result, _native.reduce(name, source.native, result.native, scratch.address))
    return result.shaped(1 if i in axes else shape[i] for i in every) if keepdims else result


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.shape and b.shape):
        raise ValueError("matmul needs arrays of one dimension or more, not scalars")
    left = a if len(a.shape) > 1 else a.shaped((1, *a.shape))
    right = b if len(b.shape) > 1 else b.shaped((*b.shape, 1))
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"shape mismatch: the inner sizes of {a.shape} and {b.shape} differ")
    batch = _broadcast(left.shape[:-2], right.shape[:-2])
    (m, k), n = left.shape[-2:], right.shape[-1]
    result = empty(a.context, (*batch, m, n), np.promote_types(a.dtype, b.dtype))
    fits_blas = m * n * k >= _FEWEST_FOR_BLAS and 0 < math.prod(result.shape) <= _MOST_FOR_BLAS
    if result.dtype.kind == "f" and fits_blas and k <= _MOST_FOR_BLAS:
        _multiply_with_blas(left, right, result)
    else:
        _run(result, _native.matmul(left.native, right.native, result.native))
    return result.shaped(batch + a.shape[-2:-1] + (b.shape[-1:] if len(b.shape) > 1 else ()))


def _multiply_with_blas(a: Tensor, b: Tensor, result: Tensor) -> None:
    batch, (m, k), n = result.shape[:-2], a.shape[-2:], b.shape[-1]

    def prepared(it: Tensor) -> tuple[Tensor, int]:
        """cuBLAS takes one type, and either one matrix or one for each product."""
        is_single = math.prod(it.shape[:-2]) == 1
        shape = it.shape if is_single else batch + it.shape[-2:]
        if (it.dtype, it.shape) != (result.dtype, shape):
            it = cast(it, result.dtype, shape)
        return it, 0 if is_single else math.prod(shape[-2:])

    (a, a_stride), (b, b_stride) = prepared(a), prepared(b)
    at_a, at_b, at_result = (it.buffer.address for it in (a, b, result))
    strides, count = (a_stride, b_stride, m * n), math.prod(batch)
    result.context.gemm(m, n, k, at_a, at_b, at_result, a.dtype, batches=count, strides=strides)
    result.context.synchronize()
