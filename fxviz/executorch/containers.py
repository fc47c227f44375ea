"""Finds and reads the `.pte` inside a bundled program or a `.pt2` package, with their sizes."""

from __future__ import annotations

import re
import struct
import zipfile

from msgspec.structs import replace

from ..cost.size import keep_size
from ..model.contents import Contents, unique_name
from ..model.errors import FxvizError, guarded
from ..model.facts import facts_of
from ..model.file_size import Part
from ..model.privacy import public
from ..readers.pt2.sizes import archive_size
from ..readers.reader import File
from .flatbuffer import Blob, FlatTable
from .pte import read_pte

_PACKED = re.compile(r"(?:[^/]*/)?data/executorch/(.*[^/])")
_PROGRAM_FIELD = 2
# A zip member's local header. Only the lengths of the name and the extra field are read.
_LOCAL_HEADER = struct.Struct("<26xHH")


def read_bundle(file: File) -> Contents:
    """Read the program in a bundle, which is a flatbuffer that also holds test cases."""
    whole = Blob.of(file.path)
    try:
        root = FlatTable(whole.mapped(), struct.unpack_from("<I", file.head)[0])
        program = whole.part(*root.vector(_PROGRAM_FIELD, 1))
    except (struct.error, ValueError):
        program = None
    if program is None or not program.is_program():
        raise FxvizError(
            f"{file.name} is a bundled program that was cut short or damaged, or is of another "
            "version. Copy it again as binary, or pass the .pte that it was made from."
        )
    contents = read_pte(program, file.name)
    if size := facts_of(contents.graphs[0]).file_size:
        tests = Part("other", public("test cases"), None, len(whole) - len(program), file.path.name)
        keep_size(contents.graphs[0], replace(size, parts=[*size.parts, tests]))
    return contents


def add_packed_programs(file: File, exported: Contents | None) -> Contents | None:
    """Add the methods of each `.pte` in a package after its exported programs, and measure it."""
    graphs, warnings = (exported.graphs, exported.warnings) if exported else ([], [])
    with zipfile.ZipFile(file.path) as archive:
        members = {m[1]: i for i in archive.infolist() if (m := _PACKED.fullmatch(i.filename))}
    packed, refusals = {}, []
    for name, info in sorted(members.items()):
        try:
            blob = stored_member(file, info)
            if blob.is_program() or name.lower().endswith(".pte"):
                packed[name] = read_pte(blob, f"{name} in {file.name}")
        except FxvizError as error:
            refusals.append(error)
    if refusals and not graphs and not packed:
        raise refusals[0]
    opened = {}
    for name, program in packed.items():
        if size := facts_of(program.graphs[0]).file_size:
            # Its nodes and the places of its copies mean nothing to the package as a whole.
            own = (part for part in size.parts if part.file == file.path.name)
            opened[members[name].filename] = [replace(p, node=None, copy_of=None) for p in own]
            facts_of(program.graphs[0]).file_size = None
        for graph in program.graphs:
            graph.name = unique_name(f"{name}: {graph.name}", (each.name for each in graphs))
            for part in (graph, *(body for node in graph.nodes for body in node.subgraphs)):
                part.path = (name, *part.path) if len(packed) > 1 else part.path
            graphs.append(graph)
        warnings += program.warnings
    with guarded(warnings, "sizes"), zipfile.ZipFile(file.path) as archive:
        for graph in graphs[:1]:
            keep_size(graph, archive_size(archive, file.path, graph, opened))
    return Contents(graphs, warnings=[*warnings, *map(str, refusals)]) if graphs else None


def stored_member(file: File, info: zipfile.ZipInfo) -> Blob:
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
