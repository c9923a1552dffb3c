"""Made-up firmware and cubins: the right headers round blank images, and round PTX."""

from __future__ import annotations

import re
import struct

PROGBITS, STRTAB = 1, 3
ARGUMENTS_OFFSET = 0x160
SIGNATURE_BYTES = 0x180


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


def container(header: bytes) -> bytes:
    """NVIDIA's firmware container: six words, `header`, then a blank image."""
    image_offset, image_bytes = 0x400, 0x400
    words = struct.pack("<6I", 0x10DE, 1, image_offset + image_bytes, 24, image_offset, image_bytes)
    return (words + header).ljust(image_offset + image_bytes, b"\0")


def booter() -> bytes:
    """A signed image with one application, and one blank signature to patch in."""
    numbers, load_header, signature = 60, 72, 0x100
    header = struct.pack(
        "<9I", signature, SIGNATURE_BYTES, numbers, numbers + 4, 0, 0, numbers + 8, load_header, 36
    )
    patch_place_index_and_count = struct.pack("<3I", 0x210, 0, 1)
    system = struct.pack("<5I", 0, 0x100, 0x200, 0x200, 1)
    application = struct.pack("<4I", 0x100, 0x100, 0, 0)
    return container(header + patch_place_index_and_count + system + application)


def firmware(path: str, name: str, sha256: str) -> bytes:
    """Takes the place of tinygrad's `fetch_fw`. The model runs none of it."""
    kind = name.split("-")[0]
    if kind == "gsp":
        names = [".fwimage", ".fwsignature_ga10x", ".fwsignature_ad10x"]
        return elf({section: bytes(0x1000) for section in names})
    if kind == "bootloader":
        return container(b"")
    if kind == "booter_load":
        return booter()
    raise RuntimeError(f"egpusim has no made-up image for the firmware {path}/{name}")
