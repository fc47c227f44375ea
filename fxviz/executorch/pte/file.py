"""Reads the program in a `.pte` file, and leaves its weights and delegate blobs on disk.

The file is a flatbuffer that describes the program, and then segments that hold the weights and
the delegates' blobs. A header inside the flatbuffer says where the one ends and the others start.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..flatbuffer import Blob

# The extended header holds a magic mark, its own length, the flatbuffer's size and the segments'
# offset.
_HEADER, _AT, _MARK = struct.Struct("<4sIQQ"), 8, b"eh00"
_IN_SEGMENT = 1


def read_program(whole: Blob, deserialize: Callable[[bytes], Any]) -> tuple[Any, list[Blob]]:
    """Return ExecuTorch's `Program` and its segments, which stay on disk."""
    mark, length, size, base = _HEADER.unpack(whole.read(_AT, _HEADER.size))
    if mark == _MARK:
        # Set the segments' offset to 0, so that ExecuTorch does not try to load them.
        end = _AT + _HEADER.size
        header = _HEADER.pack(mark, length, size, 0)
        data = whole.read(0, _AT) + header + whole.read(end, size - end)
        if len(data) != size:
            raise ValueError("its program ends past the end of the file")
    else:
        data, base = whole.read(0, len(whole)), 0
    file = deserialize(data)
    # Older releases return the program itself.
    program = getattr(file, "program", file)
    return program, [whole.part(base + each.offset, each.size) for each in program.segments or ()]


def delegate_blobs(program: Any, plan: Any, segments: list[Blob]) -> list[Blob]:
    """Return the compiled blob of each delegate in a method."""
    blobs = []
    for delegate in plan.delegates:
        if delegate.processed.location == _IN_SEGMENT:
            blob = segments[delegate.processed.index]
        else:
            data = bytes(program.backend_delegate_data[delegate.processed.index].data)
            blob = Blob(data, 0, len(data))
        blobs.append(replace(blob, backend=str(delegate.id)))
    return blobs
