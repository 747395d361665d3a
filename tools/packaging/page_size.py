"""Checks that 64-bit ELF libraries can be mapped with 16 KB pages, as a Raspberry Pi 5's kernel uses."""

import struct
from pathlib import Path

PAGE_BYTES = 16384
PT_LOAD = 1


def find_misaligned_libraries(directory: Path) -> list[Path]:
    """Return the shared libraries below `directory` that have a segment not aligned to `PAGE_BYTES`."""
    return [path for path in sorted(directory.rglob("*.so*")) if path.is_file() and not _is_aligned(path)]


def _is_aligned(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(64)
        if not header.startswith(b"\x7fELF"):
            return True
        table_offset, entry_bytes, entry_count = struct.unpack_from("<Q14xHH", header, 32)
        file.seek(table_offset)
        table = file.read(entry_bytes * entry_count)
    for index in range(entry_count):
        kind, file_offset, address, alignment = struct.unpack_from("<I4xQQ24xQ", table, index * entry_bytes)
        if kind == PT_LOAD and (alignment < PAGE_BYTES or (address - file_offset) % PAGE_BYTES):
            return False
    return True
