"""Points tinygrad at the simulated GPU. Python runs this before the user's program.

No file of tinygrad's changes. Two names are rebound as their modules load: the firmware loader,
because NVIDIA licenses its firmware for its own processors only, and the PTX linker.
For a server on a Unix socket, tinygrad's client of TinyGPU is also chosen, on any system.
A tinygrad whose remote protocol is not the server's is refused, for it would only wait.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import egpusim_images

SERVER = os.environ["EGPUSIM_REMOTE"]
IS_UNIX = SERVER.startswith("/")
SUPPORTED = "0.14.0"
COMMANDS = [
    "PROBE",
    "MAP_BAR",
    "MAP_SYSMEM_FD",
    "CFG_READ",
    "CFG_WRITE",
    "RESET",
    "MMIO_READ",
    "MMIO_WRITE",
    "MAP_SYSMEM",
    "SYSMEM_READ",
    "SYSMEM_WRITE",
    "RESIZE_BAR",
    "PING",
]


def check_protocol(module: Any) -> None:
    """The protocol has no version, and a checkout keeps that of the last release. Its commands tell."""
    theirs = {command.name: command.value for command in getattr(module, "RemoteCmd", ())}
    ours = {name: number for number, name in enumerate(COMMANDS)}
    if theirs == ours:
        return
    differing = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
    how = f"it differs in {', '.join(differing)}" if theirs else "it has none"
    # tinygrad catches any Exception while it looks for a device, and would go on to the next.
    raise SystemExit(
        f"egpusim: the tinygrad in {os.path.dirname(sys.modules['tinygrad'].__path__[0])} does not"
        f" speak the remote PCI protocol of tinygrad {SUPPORTED} ({how});"
        f" run `pip install tinygrad=={SUPPORTED}`"
    )


def choose_client(module: Any) -> None:
    check_protocol(module)
    if not IS_UNIX:
        return

    class Client(module.APLRemotePCIDevice):
        """Would otherwise download the TinyGPU app, and start it if nothing is listening."""

        APP_PATH = "false"

        @classmethod
        def ensure_app(cls) -> None:
            pass

    module.System.list_devices = lambda *_, **__: [(Client, "usb4")]


def replace_firmware(module: Any) -> None:
    module.fetch_fw = egpusim_images.firmware


def replace_linker(module: Any) -> None:
    class Linker(module.PTXCompiler):
        """Stands in for nvJitLink. Its cubins carry PTX, so they are cached under their own key."""

        def __init__(self, arch: str) -> None:
            super().__init__(arch, cache_key="egpusim")

        def compile(self, src: str) -> bytes:
            return egpusim_images.cubin(super().compile(src))

    module.NVPTXCompiler = Linker


PATCHES: dict[str, Callable[[Any], None]] = {
    "tinygrad.runtime.support.system": choose_client,
    "tinygrad.runtime.support.nv.ip": replace_firmware,
    "tinygrad.runtime.support.compiler_cuda": replace_linker,
}


class Patcher:
    """An import hook that patches a module once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            PATCHES[name](module)

        loader.exec_module = execute_and_patch
        return spec


def run_hidden_sitecustomize() -> None:
    """Runs the installation's own module of this name, which ours comes before."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, Patcher())
# Set only here, so that a Python that skips this file never boots a GPU or fetches firmware.
os.environ.update({"APL_REMOTE_SOCK" if IS_UNIX else "REMOTE": SERVER, "DEV": "PCI+NV:PTX"})
run_hidden_sitecustomize()
