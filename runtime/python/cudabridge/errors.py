"""What the GPU's failures raise. Bad arguments raise Python's own exceptions."""


class Error(RuntimeError):
    """A call that the GPU or its runtime refused. `code` is CUDA's error number, or 0."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemoryError(Error, MemoryError):
    """There is too little free memory on the GPU. Nothing was lost."""


class FaultError(Error):
    """Every array on the GPU is gone. `cause` names why, as in `unexpected-disconnect`."""

    def __init__(self, message: str, code: int = 0, cause: str = "") -> None:
        super().__init__(message, code)
        self.cause = cause


class DeviceLostError(FaultError):
    """The driver reset or disconnected the GPU. Calls work again once it is back."""


class KernelError(FaultError):
    """A kernel made a mistake, such as an illegal access. The next call works."""


class ArrayLostError(FaultError):
    """The array was on the GPU during an earlier fault, which `cause` names."""
