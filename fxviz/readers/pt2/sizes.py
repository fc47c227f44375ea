"""Accounts for the bytes of a `.pt2` archive from its directory, without reading a weight."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...model.file_size import FileSize, Part, with_rest
from ...model.graph import Graph, Node
from ...model.parts import CONVERSIONS
from ...model.privacy import public
from .archive import programs_in, read_json

_CONFIG = re.compile(r"(.*data/(?:weights|constants)/).*_config\.json")
# What the other members are, by a part of their path.
_OTHERS = {
    "sample_inputs": "example inputs",
    "example_inputs": "example inputs",
    "aotinductor": "AOTInductor's code",
}
# The pickles in which older releases, and `exir.save`, keep all the weights.
_PICKLED = re.compile(r"data/(weights|constants)/.*\.pt$|serialized_(state_dict|constants)")


def op_using(weight: Node) -> Node | None:
    """Find the op that works on a weight, past the ops that only reshape or dequantise it."""
    node = weight
    while node.users:
        user = node.graph.root.by_id[node.users[0]]
        names = (name for name, ref in user.refs if ref.node == node.id)
        if re.search("scale|zero_point", next(names, "")):
            return None
        if user.look.form not in CONVERSIONS and user.look.family != "layout":
            return user
        node = user
    return None


def archive_size(
    archive: zipfile.ZipFile, path: Path, graph: Graph, opened: Mapping[str, Sequence[Part]]
) -> FileSize:
    """Measure an archive, given its first graph. `opened` has the parts of each `.pte` in it."""
    total, file = path.stat().st_size, path.name
    names: dict[str, str] = {}
    for config in filter(None, map(_CONFIG.fullmatch, archive.namelist())):
        for name, entry in read_json(archive, config[0])["config"].items():
            names.setdefault(config[1] + entry["path_name"], name)
    weights = (node for node in graph.nodes if node.look.form == "weight")
    nodes = {f"{node.module}.{node.look.label}".lstrip("."): node for node in weights}
    programs, parts, rest = programs_in(archive), list[Part](), "the archive's directory and notes"
    for info in archive.infolist():
        member, size = info.filename, info.compress_size
        if member in opened:
            parts += opened[member]
        elif name := names.get(member):
            node = nodes.get(name)
            reader = op_using(node) if node else None
            parts.append(
                Part(
                    *("weight", public(name), name.rpartition(".")[0], size, file),
                    value=next(iter(node.outputs), None) if node else None,
                    node=node.id if node else None,
                    use=reader.look.family if reader else "",
                )
            )
        elif member in programs:
            method, notes = programs[member], sum(_metadata_bytes(read_json(archive, member)))
            # In a compressed member, each has its share.
            notes = min(size, notes * size // info.file_size)
            debug = Part("debug", public(f"metadata of {method}"), None, notes, file)
            parts += with_rest([debug], size, "instructions", f"graph of {method}", file)
        elif _PICKLED.search(member):
            parts.append(Part("weight", public("pickled weights"), None, size, file))
        elif what := next((text for key, text in _OTHERS.items() if key in member), None):
            parts.append(Part("other", public(what), None, size, file))
        elif size > 2**12:
            parts.append(Part("other", member, None, size, file))
    return FileSize(with_rest(parts, total, "other", rest, file))


def _metadata_bytes(program: Any) -> Iterator[int]:
    for node in program["graph_module"]["graph"]["nodes"]:
        yield len(json.dumps(node.get("metadata", {})))
