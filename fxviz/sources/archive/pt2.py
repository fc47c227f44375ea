"""A `.pt2` archive, as `torch.export.save` writes it."""

from __future__ import annotations

import re
import zipfile

from ...schema.contents import Contents, unique_name
from ...schema.graph import Graph
from .members import read_json
from .program import read_program

_PROGRAM = re.compile(r"(?:[^/]*/)?(?:models/([^/]+)|serialized_exported_program)\.json")


def programs_in(archive: zipfile.ZipFile) -> dict[str, str]:
    """The method that each member with a program holds."""
    found = filter(None, map(_PROGRAM.fullmatch, archive.namelist()))
    return {m[0]: "forward" if m[1] in (None, "model") else m[1] for m in found}


def read_pt2(archive: zipfile.ZipFile) -> Contents:
    graphs: list[Graph] = []
    for member, method in programs_in(archive).items():
        name = unique_name(method, (graph.name for graph in graphs))
        graphs.append(read_program(read_json(archive, member), name, method))
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])
