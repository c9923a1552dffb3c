"""What tinygrad loads: made-up firmware, and cubins that are the right headers round PTX."""

from __future__ import annotations

import re
import struct
from pathlib import Path

PROGBITS, STRTAB = 1, 3
ARGUMENTS_OFFSET = 0x160


def elf(sections: dict[str, bytes]) -> bytes:
    """A 64-bit ELF file with these sections."""
    sections = {**sections, ".shstrtab": b""}
    names = b"\0" + b"".join(name.encode() + b"\0" for name in sections)
    sections[".shstrtab"] = names
    body, table, name_offset = b"", bytes(64), 1
    for name, content in sections.items():
        kind = STRTAB if name == ".shstrtab" else PROGBITS
        place = (64 + len(body), len(content))
        table += struct.pack("<IIQQQQIIQQ", name_offset, kind, 0, 0, *place, 0, 0, 1, 0)
        body += content
        name_offset += len(name.encode()) + 1
    counts = (len(sections) + 1, len(sections))
    fields = struct.pack("<HHIQQQI6H", 2, 190, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, *counts)
    return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + fields + body + table


def cubin(ptx: bytes) -> bytes:
    """A cubin whose code section holds `ptx`, which has one entry."""
    match = re.search(rb"\.entry\s+([\w$]+)\s*\(([^)]*)\)", ptx)
    if match is None:
        raise ValueError("the PTX has no entry")
    entry, argument_bytes = match[1].decode(), 8 * match[2].count(b".param")
    # EIATTR_PARAM_CBANK says where the arguments lie in constant buffer 0.
    info = struct.pack("<BBHIHH", 4, 0xA, 8, 0, ARGUMENTS_OFFSET, argument_bytes)
    return elf(
        {
            f".text.{entry}": ptx + b"\0",
            f".nv.info.{entry}": info,
            f".nv.constant0.{entry}": bytes(ARGUMENTS_OFFSET + argument_bytes),
        }
    )


def firmware(path: str, name: str, sha256: str) -> bytes:
    """Takes the place of tinygrad's `fetch_fw`. egpusim has put blank images beside this file."""
    image = Path(__file__).parent / path / name
    if not image.is_file():
        raise RuntimeError(f"egpusim has no made-up image for the firmware {path}/{name}")
    return image.read_bytes()
