"""Reads a model's JSON files, and refuses the settings that the backend cannot apply."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class ModelError(ValueError):
    """The model cannot be found or read, or is of a kind that is not supported."""


def read_json(path: Path, missing: Any = None) -> Any:
    """`missing` stands for a file that need not be there, and has the type that the file must."""
    if missing is not None and not path.exists():
        return missing
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    if not isinstance(value, dict if missing is None else type(missing)):
        raise ModelError(f"{path} does not hold what a model's {path.name} does")
    return value


def require(model: object, what: str, value: object, supported: Sequence[object]) -> None:
    if value not in supported:
        listed = ", ".join(map(str, supported))
        raise ModelError(f"{model} has the {what} {value}; supported: {listed}")


def switch(model: object, keys: dict[str, Any], name: str, default: bool) -> bool:
    """A text such as "false" would otherwise count as true."""
    value = default if keys.get(name) is None else keys[name]
    require(model, name, value, (True, False))
    return bool(value)


def count(model: object, keys: dict[str, Any], name: str) -> int | None:
    """A limit, if there is one. Transformers writes 1e30 for none."""
    value = keys.get(name)
    if value is None:
        return None
    if type(value) not in (int, float) or value < 1 or value % 1:
        raise ModelError(f"{model} has the {name} {value!r}, which is not a whole number from 1 up")
    return int(value)
