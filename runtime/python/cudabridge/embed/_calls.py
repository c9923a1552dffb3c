"""The cuBLAS, cuBLASLt and cuDNN calls that the encoder makes. Matrices lie by rows."""

import ctypes
import enum
import functools
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

from .. import _library
from .._device import Stream
from ..errors import Error

_SINGLE, _HALF = 0, 2
_IN_SINGLE, _IN_TF32 = 68, 77
_TRANSPOSE_A, _EPILOGUE, _BIAS = 3, 7, 8
_ANY_ALGORITHM = -1
_NCHW, _ACCURATE, _WHOLE_ROW = 0, 1, 0
_DESCRIPTOR_BYTES = 256


class Epilogue(enum.IntEnum):
    BIAS = 4
    RELU_BIAS = 6
    GELU_BIAS = 36


@functools.cache
def _functions() -> ctypes.CDLL:
    return ctypes.CDLL(str(_library.path()))


def _factor(value: float) -> object:
    return byref(c_float(value))


class Calls:
    """Queues calls on one stream. Use it while the stream's context is current."""

    def __init__(self, stream: Stream, is_half: bool) -> None:
        self._stream = stream
        # cuDNN numbers these two types as CUDA does.
        self._type, self._compute = (_HALF, _IN_SINGLE) if is_half else (_SINGLE, _IN_TF32)
        self._blas, self._dnn, self._rows = c_void_p(stream.blas()), c_void_p(), c_void_p()
        self._call("cudnnCreate", byref(self._dnn))
        self._call("cudnnSetStream", self._dnn, c_void_p(stream.handle))
        self._call("cudnnCreateTensorDescriptor", byref(self._rows))

    def close(self) -> None:
        self._call("cudnnDestroyTensorDescriptor", self._rows)
        self._call("cudnnDestroy", self._dnn)

    def linear(
        self,
        shape: tuple[int, int, int],
        out: int,
        x: int,
        weight: int,
        bias: int,
        epilogue: Epilogue = Epilogue.BIAS,
        adds: bool = False,
    ) -> None:
        """`out = x @ weight.T + bias`, plus `out` if it `adds`. `shape` is rows, inputs, outputs."""
        rows, inputs, outputs = shape
        operation = self._descriptor("cublasLtMatmulDescInit_internal", self._compute, _SINGLE)
        attributes = {
            _TRANSPOSE_A: ctypes.c_int32(1),
            _EPILOGUE: ctypes.c_int32(epilogue),
            _BIAS: c_void_p(bias),
        }
        for attribute, value in attributes.items():
            size = c_size_t(ctypes.sizeof(value))
            self._call("cublasLtMatmulDescSetAttribute", operation, attribute, byref(value), size)
        # By columns, the same bytes are the transposes.
        a, b = self._operand(weight, inputs, outputs), self._operand(x, inputs, rows)
        c = self._operand(out, outputs, rows)
        operands = (_factor(1), *a, *b, _factor(adds), *c, *c)
        rest = (None, None, c_size_t(0), c_void_p(self._stream.handle))
        self._call("cublasLtMatmul", self._blas, operation, *operands, *rest)

    def products(
        self,
        count: int,
        mnk: tuple[int, int, int],
        operands: list[tuple[int, int]],
        transposes_b: bool = False,
        factor: float = 1,
    ) -> None:
        """`c = factor * a @ b`. Each operand is an array of `count` pointers, and a row's pitch."""
        a, b, c = ((c_void_p(pointers), self._type, pitch) for pointers, pitch in operands)
        m, n, k = mnk
        product = (int(transposes_b), 0, n, m, k, _factor(factor), *b, *a, _factor(0), *c)
        self._call(
            "cublasGemmBatchedEx", self._blas, *product, count, self._compute, _ANY_ALGORITHM
        )

    def softmax(self, at: int, rows: int, length: int) -> None:
        self._call("cudnnSetTensor4dDescriptor", self._rows, _NCHW, self._type, rows, length, 1, 1)
        tensor = (self._rows, c_void_p(at))
        operands = (_factor(1), *tensor, _factor(0), *tensor)
        self._call("cudnnSoftmaxForward", self._dnn, _ACCURATE, _WHOLE_ROW, *operands)

    def _operand(self, at: int, rows: int, columns: int) -> tuple[object, object]:
        sizes = map(c_int64, (rows, columns, rows))
        return c_void_p(at), self._descriptor(
            "cublasLtMatrixLayoutInit_internal", self._type, *sizes
        )

    def _descriptor(self, initialiser: str, *arguments: object) -> object:
        memory = ctypes.create_string_buffer(_DESCRIPTOR_BYTES)
        self._call(initialiser, memory, c_size_t(_DESCRIPTOR_BYTES), *arguments)
        return memory

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(_functions(), name)(*arguments):
            # If a fault was the cause, this raises it.
            self._stream.synchronize()
            raise Error(f"{name} failed with status {status}")
