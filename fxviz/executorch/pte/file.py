"""Reads the index of a `.pte` or a `.ptd` file, and leaves its weights and blobs on disk.

Each file is a flatbuffer that describes it, and then segments that hold the weights and the
delegates' blobs. A header inside the flatbuffer says where the one ends and the others start.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import FxvizError, one_line
from ...model.privacy import public
from ...readers.reader import File, refuse_known
from ...report import listed
from ..flatbuffer import Blob
from ..schemas import FLAT_TENSOR, PROGRAM

# A `.pte`'s header holds a mark, the flatbuffer's size and the segments' offset. A `.ptd`'s holds
# the flatbuffer's offset and size, and the segments' offset.
_PTE_HEADER, _PTD_HEADER = struct.Struct("<8x4s4xQQ"), struct.Struct("<16xQQQ")
# A delegate's holds a mark, the flatbuffer's offset and size, and the constants' offset.
_BLOB_HEADER = struct.Struct("<4x4s2xIII")
_IN_SEGMENT = 1


class Index(NamedTuple):
    """A file's decoded flatbuffer, with the ranges of bytes that it refers to."""

    whole: Blob
    root: Any
    flatbuffer_bytes: int
    segments: list[Blob]
    # The segments that have a key.
    named: dict[str, Blob]


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Turn a failure to read a file into an error that names it."""
    try:
        yield
    except FxvizError:
        raise
    except Exception as error:
        raise FxvizError(
            f"{name} is {what} that was cut short or damaged, or is of another version "
            f"({one_line(error)}). Copy it again as binary, or save it again."
        ) from error


def newer_warning(name: str, unknown: set[str]) -> list[str]:
    """Warn about what a file has that the schemas lack, if there is any."""
    text = public(
        " is from a newer ExecuTorch, and was read as far as its format is known. Left out: "
        f"{listed(sorted(unknown))}. Upgrade fxviz to read the rest."
    )
    return [name + text] if unknown else []


def read_program(whole: Blob, unknown: set[str]) -> Index:
    mark, size, base = _header(_PTE_HEADER, whole)
    size, base = (size, base) if mark.startswith(b"eh") else (len(whole), 0)
    return _index(whole, PROGRAM.decode(whole.part(0, size), unknown), size, base)


def read_weights(whole: Blob, unknown: set[str]) -> Index:
    offset, size, base = _header(_PTD_HEADER, whole)
    return _index(
        whole, FLAT_TENSOR.decode(whole.part(0, offset + size), unknown), offset + size, base
    )


def read_weights_file(path: Path) -> Index:
    """Read a file that has only its name to say that it is a `.ptd`."""
    with reading(path.name, "a file of weights"):
        file = File(path, path.name)
        if not re.fullmatch(rb"FT\d\d", file.head[4:8]):
            refuse_known(file)
            what = "is not a file of ExecuTorch's weights" if file.head else "is empty"
            raise FxvizError(
                f"{path.name} {what}. Replace it with the .ptd that was written with the program."
            )
        return read_weights(Blob.of(path), set())


def weights_beside(program: Path) -> tuple[list[Path], list[Path]]:
    """List the `.ptd` files of a program's own name, and the others in its folder.

    A symbolic link also has the name and the folder of its target.
    """
    places, found = (program, program.resolve()), dict[str, Path]()
    for place in places:
        for each in filter(Path.is_file, sorted(place.parent.glob("*.[pP][tT][dD]"))):
            found.setdefault(each.name, each)
    own = [each for each in found.values() if each.stem in (place.stem for place in places)]
    return own, [each for each in found.values() if each not in own]


def _header(layout: struct.Struct, whole: Blob) -> tuple[Any, ...]:
    return layout.unpack(whole.part(0, layout.size).read(0, layout.size))


def _index(whole: Blob, root: Any, size: int, base: int) -> Index:
    segments = [whole.part(base + each.offset, each.size) for each in root.segments]
    named = {each.key: segments[each.segment_index] for each in root.named_data}
    return Index(whole, root, size, segments, named)


def delegate_blobs(program: Index, plan: Any) -> list[Blob]:
    """Return the compiled blob of each delegate in a method."""
    inline = [each.data for each in program.root.backend_delegate_data]
    blobs = []
    for delegate in plan.delegates:
        places = program.segments if delegate.processed.location == _IN_SEGMENT else inline
        blobs.append(replace(places[delegate.processed.index], backend=delegate.id))
    return blobs


def split_blob(blob: Blob, mark: bytes) -> tuple[Blob, Blob]:
    """Find the flatbuffer and the constants in a blob of XNNPACK or of Vulkan."""
    found, offset, size, base = _BLOB_HEADER.unpack(blob.read(0, _BLOB_HEADER.size))
    if found != mark:
        raise ValueError("its header is not one that fxviz knows")
    base = min(base, len(blob))
    return blob.part(offset, size), blob.part(base, len(blob) - base)
