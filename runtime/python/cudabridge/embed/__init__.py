"""Sentence embeddings on the simulated GPU. Needs the wheel's `embed` extra."""

try:
    from ._backend import CUDABackend
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"cudabridge.embed needs {missing.name}: pip install 'egpusim[embed]'", name=missing.name
    ) from None
from ._files import ModelError
from ._settings import Settings

__all__ = ["CUDABackend", "ModelError", "Settings"]
