"""Checks the heaps in which HDF5 keeps strings, before the library trusts them.

One wrong size there makes it loop for ever, or fill gigabytes, where Python cannot interrupt it.
"""

from __future__ import annotations

import io
import os
import struct
from typing import Any

_SIGNATURE = b"GCOL\x01"
# Of a heap and of each object in it: eight bytes, then a size.
_HEADER = 16


class CheckedFile(io.FileIO):
    """A file for h5py to read through, which refuses to hand over a damaged heap."""

    # The bytes in an address and in a size. The file's own header may say otherwise.
    widths = (8, 8)

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if bytes(memoryview(buffer)[: len(_SIGNATURE)]) == _SIGNATURE:
            self._check_heap(start)
            self.seek(start + count)
        return count

    def _at(self, offset: int, count: int) -> bytes:
        if offset + count > os.fstat(self.fileno()).st_size:
            raise OSError("a string lies past the end of the file")
        self.seek(offset)
        return self.read(count)

    def _check_heap(self, start: int) -> None:
        width = self.widths[1]
        heap = self._at(start, int.from_bytes(self._at(start + 8, width), "little"))
        place = _HEADER
        while place + _HEADER <= len(heap):
            size = int.from_bytes(heap[place + 8 : place + 8 + width], "little")
            # Object 0 is the free space, whose size counts its own header.
            step = _HEADER + (size + 7) // 8 * 8 if any(heap[place : place + 2]) else size
            if not _HEADER <= step <= len(heap) - place:
                raise OSError("a heap of strings has a wrong size")
            place += step

    def check_strings(self, offset: int, count: int) -> None:
        """At `offset` stand `count` times a length, a heap's address and an index into it."""
        entry = struct.Struct(f"<I{self.widths[0] + 4}x")
        lengths = entry.iter_unpack(self._at(offset, count * entry.size))
        if sum(length for (length,) in lengths) > os.fstat(self.fileno()).st_size:
            raise OSError("its strings are longer than the file")
