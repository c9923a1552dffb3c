"""The backend's settings, each of which can also come from the environment."""

import configparser
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


def _switch(text: str) -> bool:
    return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]


_WANTED = {_switch: "true or false", int: "a whole number", float: "a number"}


def _setting(name: str, parse: Callable[[str], Any], default: object) -> Any:
    """A field whose default is `MBED_<NAME>`, if that is set and not blank."""
    variable = f"MBED_{name.upper()}"

    def read() -> object:
        text = os.environ.get(variable, "").strip()
        try:
            return parse(text) if text else default
        except (KeyError, ValueError):
            raise ValueError(f"{variable} must be {_WANTED[parse]}, not {text!r}") from None

    return field(default_factory=read)


@dataclass
class Settings:
    """An argument wins over `MBED_<NAME>`, and that over the default."""

    hardware: str = _setting("hardware", str, "cuda")
    model: str = _setting("model", str, "sentence-transformers/all-MiniLM-L6-v2")
    """A folder, or a name on the Hugging Face hub."""
    workers: int = _setting("workers", int, 4)
    """Tokenizer threads."""
    batch_size: int | None = _setting("batch_size", int, None)
    """`None` sizes batches from free VRAM."""
    mixed_precision: bool = _setting("mixed_precision", _switch, False)
    multi_gpu: bool = _setting("multi_gpu", _switch, False)
    use_faiss_gpu: bool = _setting("use_faiss_gpu", _switch, False)
    """Whether the search index stays in VRAM, rather than crossing the link for each search."""
    cuda_device: int = _setting("cuda_device", int, 0)
    cuda_vram_reserved_gb: float = _setting("cuda_vram_reserved_gb", float, 2.0)
    cuda_use_pinned_memory: bool = _setting("cuda_use_pinned_memory", _switch, True)
    normalize_embeddings: bool = _setting("normalize_embeddings", _switch, True)

    def __post_init__(self) -> None:
        if str(self.hardware).lower() not in ("cuda", "auto"):
            raise ValueError(f"hardware must be 'cuda', not {self.hardware!r}")
        for name, least, kinds in [
            ("workers", 1, (int,)),
            ("batch_size", 1, (int, type(None))),
            ("cuda_device", 0, (int,)),
            ("cuda_vram_reserved_gb", 0, (int, float)),
        ]:
            value: Any = getattr(self, name)
            if not isinstance(value, kinds) or not (value is None or least <= value < 2**63):
                wanted = _WANTED[float if float in kinds else int]
                raise ValueError(f"{name} must be {wanted} from {least} up, not {value!r}")
