"""Starting and stopping, and which GPU new arrays go to."""

from . import _device, _library
from ._context import Context
from .errors import DeviceLostError, Error

_is_started = False
_chosen = 0


def init() -> None:
    """Connects to the machine of `egpusim up` if there is one, and otherwise starts its own."""
    if _is_started:
        print("[CudaBridge] Already initialized")
        return
    try:
        device().context()
    except DeviceLostError:
        if not _library.load().is_attached():
            raise
        # The machine that was up may have been stopped, or started again.
        _device.close_all("the array was on a machine that has stopped")
        _library.load().replace_machine(None)
        device().context()
    start()
    print(f"[CudaBridge] Initialized: {get_device_name(_chosen)}")


def shutdown() -> None:
    """Frees every array, and stops any kernel that is running."""
    was_started = _is_started
    stop("the array was freed by cudabridge.shutdown()")
    print("[CudaBridge] Shutdown complete" if was_started else "[CudaBridge] Already shut down")


def start() -> None:
    global _is_started
    _is_started = True


def stop(why: str) -> None:
    global _is_started, _chosen
    _is_started, _chosen = False, 0
    _device.close_all(why)


def is_started() -> bool:
    return _is_started


def device(index: int | None = None) -> _device.Device:
    return _device.device(_chosen if index is None else index)


def context(index: int | None = None) -> Context:
    """Where a new array goes."""
    if not _is_started:
        raise Error("CudaBridge is not initialized: call cudabridge.init() first")
    return device(index).context()


def get_device_count() -> int:
    return _device.count()


def get_device_name(device: int = 0) -> str:
    return f"{_device.device(device).name} (Simulated)"


def get_device() -> int:
    """The GPU that new arrays go to."""
    return _chosen


def set_device(device: int) -> None:
    """Chooses the GPU that new arrays go to, for every thread."""
    global _chosen
    _chosen = _device.device(device).index


def mem_info() -> tuple[int, int]:
    """The free and the total bytes of the GPU's memory."""
    return device().memory()


def synchronize() -> None:
    """Waits for the GPU, and raises any fault that has not been reported yet."""
    device().context().synchronize()
