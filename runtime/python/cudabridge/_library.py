"""Finds and loads the one shared library that holds the machine."""

import functools
import os
import sys
from pathlib import Path

from . import _native
from .errors import Error

_FILE = "libegpusim_cuda_library" + (".dylib" if sys.platform == "darwin" else ".so")


@functools.cache
def path() -> Path:
    """The copy that is named, or that `egpusim exec` offers, or else the wheel's own."""
    if named := os.environ.get("EGPUSIM_LIBRARY"):
        return Path(named).absolute()
    offered = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    # Every scheme of installation puts the package somewhere below the folder that has lib/.
    installed = (prefix / "lib" for prefix in Path(__file__).absolute().parents)
    for folder in (*map(Path, filter(None, offered)), *installed, Path(sys.prefix, "lib")):
        if os.path.isfile(folder / _FILE):
            return (folder / _FILE).absolute()
    raise Error(f"{_FILE} is not installed: reinstall the wheel, or name it in EGPUSIM_LIBRARY")


@functools.cache
def load() -> _native.Library:
    try:
        return _native.Library(path())
    except OSError as error:
        raise Error(f"cannot load {path()}: {error}") from None
