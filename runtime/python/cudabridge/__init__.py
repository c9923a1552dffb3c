"""Arrays on a simulated NVIDIA GPU at the end of a Thunderbolt cable.

>>> import cudabridge as cb
>>> cb.init()
[CudaBridge] Initialized: NVIDIA GeForce RTX 4090 (Simulated)
>>> (cb.to_device([1, 2, 3]) / 2).sum()
3.0
"""

from ._array import GPUArray
from ._functions import (
    add,
    divide,
    from_device,
    matmul,
    multiply,
    negative,
    ones,
    rand,
    reduce,
    scalar_op,
    subtract,
    to_device,
    zeros,
)
from ._kernel import Kernel
from ._session import (
    get_device,
    get_device_count,
    get_device_name,
    init,
    mem_info,
    set_device,
    shutdown,
    synchronize,
)
from .errors import (
    ArrayLostError,
    DeviceLostError,
    Error,
    FaultError,
    KernelError,
    OutOfMemoryError,
)

# The version of the CudaBridge interface, which is not the wheel's.
__version__ = "1.0.0"

__all__ = [
    "ArrayLostError",
    "DeviceLostError",
    "Error",
    "FaultError",
    "GPUArray",
    "Kernel",
    "KernelError",
    "OutOfMemoryError",
    "add",
    "divide",
    "from_device",
    "get_device",
    "get_device_count",
    "get_device_name",
    "init",
    "matmul",
    "mem_info",
    "multiply",
    "negative",
    "ones",
    "rand",
    "reduce",
    "scalar_op",
    "set_device",
    "shutdown",
    "subtract",
    "synchronize",
    "to_device",
    "zeros",
]
