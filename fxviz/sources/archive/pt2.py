"""A `.pt2` archive, as `torch.export.save` or ExecuTorch's `exir.save` writes it."""

from __future__ import annotations

import re
import zipfile

from ...schema.contents import Contents, unique_name
from ...schema.graph import Graph
from .members import read_json
from .program import read_program

_PROGRAM = re.compile(r"(?:[^/]*/)?(?:models/([^/]+)|serialized_exported_program)\.json")


def method_order(method: str) -> tuple[bool, str]:
    """The key that sorts methods as every source lists them: `forward`, and then by name."""
    return method != "forward", method


def programs_in(archive: zipfile.ZipFile) -> dict[str, str]:
    """The method that each member with a program holds."""
    found = filter(None, map(_PROGRAM.fullmatch, archive.namelist()))
    return {m[0]: "forward" if m[1] in (None, "model") else m[1] for m in found}


def read_pt2(archive: zipfile.ZipFile) -> Contents:
    graphs: list[Graph] = []
    for member, method in sorted(programs_in(archive).items(), key=lambda m: method_order(m[1])):
        name = unique_name(method, (graph.name for graph in graphs))
        graphs.append(read_program(read_json(archive, member), name, (method,)))
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])
