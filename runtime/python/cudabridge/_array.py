"""`GPUArray`: numpy's operators and protocols over elements on the GPU."""

import math
from collections.abc import Callable
from typing import Any, Literal, NoReturn, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _session, _tensor
from ._context import Context
from ._tensor import Axis, Operand, Shape, Tensor
from .errors import Error


def _operator(
    function: np.ufunc, *, reflected: bool = False
) -> Callable[["GPUArray", ArrayLike], "GPUArray"]:
    def method(self: "GPUArray", other: ArrayLike) -> "GPUArray":
        if not isinstance(other, GPUArray | np.ndarray | np.generic | int | float | list | tuple):
            return NotImplemented  # type: ignore[no-any-return]
        return apply(function, other, self) if reflected else apply(function, self, other)

    return method


class _Reduction:
    """A method that reduces. It is a class so that its two kinds of result can be typed."""

    def __init__(self, array: "GPUArray", name: str) -> None:
        self._array, self._name = array, name

    @overload
    def __call__(
        self,
        axis: None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: Literal[False] = False,
    ) -> float: ...
    @overload
    def __call__(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> "GPUArray": ...
    def __call__(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> "float | GPUArray":
        if out is not None:
            raise TypeError("a reduction on the GPU takes no `out`")
        result = GPUArray(_tensor.reduce(self._array._held(), self._name, axis, dtype, keepdims))
        if axis is None and not keepdims:
            # An integer stays one, for a float has only 53 bits.
            number: float = result.item()
            return number
        return result


class GPUArray:
    """An array in the GPU's memory. `to_device`, `zeros`, `ones` and `rand` make one."""

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError("use cudabridge.to_device() to make a GPUArray")
        self._tensor: Tensor | None = tensor
        self._shape, self._dtype, self._device = tensor.shape, tensor.dtype, tensor.context.device

    def _held(self) -> Tensor:
        tensor = self._tensor
        if tensor is None:
            raise Error("the array has been freed")
        tensor.context.check()
        return tensor

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def device(self) -> int:
        """The number of the GPU that holds it."""
        return self._device

    def free(self) -> None:
        """Gives its memory back now, as collecting it would."""
        self._tensor = None

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self.dtype}, nbytes={self.nbytes}"
        return f"GPUArray({facts}, device='eGPU')"

    @property
    def sum(self) -> _Reduction:
        """`sum(axis=None, dtype=None, keepdims=False)`: a Python number, or by axis an array."""
        return _Reduction(self, "sum")

    @property
    def mean(self) -> _Reduction:
        """As `sum`."""
        return _Reduction(self, "mean")

    @property
    def max(self) -> _Reduction:
        """As `sum`."""
        return _Reduction(self, "max")

    @property
    def min(self) -> _Reduction:
        """As `sum`."""
        return _Reduction(self, "min")

    def astype(self, dtype: DTypeLike) -> "GPUArray":
        return GPUArray(_tensor.cast(self._held(), dtype))

    def copy(self) -> "GPUArray":
        return self.astype(self.dtype)

    def reshape(self, *shape: Any, order: Literal["C"] = "C") -> "GPUArray":
        """The same memory in another shape."""
        if order != "C":
            raise ValueError("arrays on the GPU are in C order")
        stand_in = np.broadcast_to(False, self.shape)
        return GPUArray(self._held().shaped(stand_in.reshape(*shape).shape))

    def transpose(self, *axes: Any) -> "GPUArray":
        """A copy with the axes in the order given, or reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        if order is None:
            order = tuple(reversed(range(self.ndim)))
        order = normalize_axis_tuple(order, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"the axes {order} do not match an array of shape {self.shape}")
        return GPUArray(_tensor.transpose(self._held(), order))

    @property
    def T(self) -> "GPUArray":
        return self.transpose()

    def item(self) -> Any:
        """Its one element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number")
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError("a GPUArray cannot be indexed: copy it to the host with np.asarray() first")

    def __copy__(self) -> "GPUArray":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "GPUArray":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (np.asarray(self),)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        return np.asarray(_tensor.download(self._held()), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """What has a kernel stays on the GPU. For the rest, numpy gets copies."""
        if method == "__call__" and not options and ufunc in (*_tensor.ELEMENTWISE, np.matmul):
            return apply(ufunc, *inputs)
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(it, GPUArray) for it in written):
            return NotImplemented
        options = {key: _on_host(value) for key, value in options.items()}
        return getattr(ufunc, method)(*map(_on_host, inputs), **options)

    def __neg__(self) -> "GPUArray":
        return apply(np.negative, self)

    def __pos__(self) -> "GPUArray":
        return self.copy()

    def __abs__(self) -> "GPUArray":
        return apply(np.absolute, self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__


def _on_host(value: object) -> object:
    return np.asarray(value) if isinstance(value, GPUArray) else value


def _unpickle(array: NDArray[Any]) -> GPUArray:
    """Needs no `init`, since a pool's worker unpickles before any of the user's code runs."""
    return GPUArray(_tensor.upload(_session.device().context(), array))


def _operand(context: Context, value: object, *, as_array: bool) -> Operand:
    if isinstance(value, Tensor):
        return value
    if not as_array and isinstance(value, int | float) and type(value) in (int, float):
        return value
    array: NDArray[np.generic] = np.asarray(value)
    _tensor.supported(array.dtype)
    return _tensor.upload(context, array) if as_array or array.ndim else array.flat[0]


def apply(function: np.ufunc, *values: object) -> GPUArray:
    """Runs one of numpy's functions on the GPU of those `values` that are there."""
    held = [it._held() if isinstance(it, GPUArray) else it for it in values]
    context = _tensor.shared_context(held)
    if context is None:
        raise TypeError(f"{function.__name__} needs a GPUArray, which to_device() makes")
    operands: list[Any] = [_operand(context, it, as_array=function is np.matmul) for it in held]
    if function is np.matmul:
        return GPUArray(_tensor.matmul(*operands))
    return GPUArray(_tensor.elementwise(context, function, operands))
