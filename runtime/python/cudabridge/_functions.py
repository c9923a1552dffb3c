"""The functions that make arrays and work on them."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _session, _tensor
from ._array import GPUArray, _Reduction, apply
from ._tensor import Axis, ShapeLike

_SCALAR_OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def _on_gpu(value: object) -> GPUArray:
    if not isinstance(value, GPUArray):
        raise TypeError(f"expected a GPUArray, not {type(value).__name__}")
    return value


def to_device(
    data: ArrayLike, dtype: DTypeLike | None = None, *, device: int | None = None
) -> GPUArray:
    """Copies anything that numpy can make an array of to the GPU."""
    context = _session.context(device)
    return GPUArray(_tensor.upload(context, np.asarray(data, dtype)))


def from_device(gpu_array: GPUArray, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Copies an array to the host."""
    return np.asarray(_on_gpu(gpu_array), dtype)


def zeros(shape: ShapeLike, dtype: DTypeLike = np.float32) -> GPUArray:
    return GPUArray(_tensor.full(_session.context(), _tensor.to_shape(shape), 0, dtype))


def ones(shape: ShapeLike, dtype: DTypeLike = np.float32) -> GPUArray:
    return GPUArray(_tensor.full(_session.context(), _tensor.to_shape(shape), 1, dtype))


def rand(shape: ShapeLike, dtype: DTypeLike = np.float32, *, seed: int | None = None) -> GPUArray:
    """Uniform on [0, 1). With no `seed`, one is drawn from `np.random`, whose own seed applies."""
    source = np.random.bytes if seed is None else np.random.default_rng(seed).bytes
    state = int.from_bytes(source(8), "little")
    return GPUArray(_tensor.random(_session.context(), _tensor.to_shape(shape), dtype, state))


def add(a: ArrayLike, b: ArrayLike) -> GPUArray:
    return apply(np.add, a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> GPUArray:
    return apply(np.subtract, a, b)


def multiply(a: ArrayLike, b: ArrayLike) -> GPUArray:
    return apply(np.multiply, a, b)


def divide(a: ArrayLike, b: ArrayLike) -> GPUArray:
    return apply(np.divide, a, b)


def negative(a: GPUArray) -> GPUArray:
    return apply(np.negative, a)


def matmul(a: ArrayLike, b: ArrayLike) -> GPUArray:
    """The product of two matrices. `a @ b` also takes vectors and stacks of matrices."""
    if np.ndim(a) != 2 or np.ndim(b) != 2:
        raise ValueError(f"matmul needs 2-D arrays, not shapes {np.shape(a)} and {np.shape(b)}")
    return apply(np.matmul, a, b)


def scalar_op(arr: GPUArray, scalar: float | np.generic, op: str) -> GPUArray:
    """`op` is "add", "sub", "mul" or "div"."""
    if op not in _SCALAR_OPERATIONS:
        raise ValueError(f"unknown operation {op!r}: it is one of {', '.join(_SCALAR_OPERATIONS)}")
    return apply(_SCALAR_OPERATIONS[op], _on_gpu(arr), scalar)


@overload
def reduce(
    arr: GPUArray, op: str, axis: None = None, keepdims: Literal[False] = False
) -> float: ...
@overload
def reduce(arr: GPUArray, op: str, axis: Axis = None, keepdims: bool = False) -> GPUArray: ...
def reduce(arr: GPUArray, op: str, axis: Axis = None, keepdims: bool = False) -> float | GPUArray:
    """`op` is "sum", "mean", "max" or "min". Gives a Python number, or by axis an array."""
    return _Reduction(_on_gpu(arr), op)(axis, keepdims=keepdims)
