"""Finds and reads the `.pte` inside a bundled program or a `.pt2` package."""

from __future__ import annotations

import re
import struct
import zipfile

from ..model.contents import Contents, unique_name
from ..model.errors import FxvizError
from ..readers.reader import File
from .flatbuffer import Blob
from .pte import read_pte

_PACKED = re.compile(r"(?:[^/]*/)?data/executorch/(.*[^/])")
_PROGRAM_FIELD = 2
# A zip member's local header. Only the lengths of the name and the extra field are read.
_LOCAL_HEADER = struct.Struct("<26xHH")


def read_bundle(file: File) -> Contents:
    """Read the program in a bundle, which is a flatbuffer that also holds test cases."""
    whole = Blob.of(file.path)

    def number(kind: str, at: int) -> int:
        return int(struct.unpack(f"<{kind}", whole.read(max(at, 0), struct.calcsize(kind)))[0])

    try:
        root = number("I", 0)
        field = root + number("H", root - number("i", root) + 4 + 2 * _PROGRAM_FIELD)
        vector = field + number("I", field)
        program = whole.part(vector + 4, number("I", vector))
    except (struct.error, ValueError):
        program = None
    if program is None or not program.is_program():
        raise FxvizError(
            f"{file.name} is a bundled program that was cut short or damaged, or is of another "
            "version. Copy it again as binary, or pass the .pte that it was made from."
        )
    return read_pte(program, file.name)


def add_packed_programs(file: File, exported: Contents | None) -> Contents | None:
    """Add the methods of each `.pte` in a package after the package's exported programs."""
    graphs, warnings = (exported.graphs, exported.warnings) if exported else ([], [])
    with zipfile.ZipFile(file.path) as archive:
        members = {m[1]: i for i in archive.infolist() if (m := _PACKED.fullmatch(i.filename))}
    packed, refusals = {}, []
    for name, info in sorted(members.items()):
        try:
            blob = _stored(file, info)
            if blob.is_program() or name.lower().endswith(".pte"):
                packed[name] = read_pte(blob, f"{name} in {file.name}")
        except FxvizError as error:
            refusals.append(error)
    if refusals and not graphs and not packed:
        raise refusals[0]
    for name, program in packed.items():
        for graph in program.graphs:
            graph.name = unique_name(f"{name}: {graph.name}", (each.name for each in graphs))
            for part in (graph, *(body for node in graph.nodes for body in node.subgraphs)):
                part.path = (name, *part.path) if len(packed) > 1 else part.path
            graphs.append(graph)
        warnings += program.warnings
    return Contents(graphs, warnings=[*warnings, *map(str, refusals)]) if graphs else None


def _stored(file: File, info: zipfile.ZipInfo) -> Blob:
    """Locate a member's bytes in the archive, without reading them."""
    if info.compress_type != zipfile.ZIP_STORED:
        raise FxvizError(
            f"{info.filename} in {file.name} is compressed, which torch does not do. Unzip it, and "
            "open it by itself."
        )
    whole = Blob.of(file.path)
    try:
        lengths = _LOCAL_HEADER.unpack(whole.read(info.header_offset, _LOCAL_HEADER.size))
        return whole.part(info.header_offset + _LOCAL_HEADER.size + sum(lengths), info.file_size)
    except (struct.error, ValueError) as error:
        raise file.damaged(error) from error
