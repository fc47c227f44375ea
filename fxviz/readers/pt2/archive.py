"""Reads a `.pt2` archive, as `torch.export.save` or ExecuTorch's `exir.save` writes it."""

from __future__ import annotations

import io
import json
import re
import zipfile
from typing import Any

from msgspec.structs import replace

from ...model.contents import Contents, unique_name
from ...model.errors import check_limit, one_line, sentence
from ...model.facts import facts_of
from ...model.graph import Graph
from ...model.privacy import public
from ...ops.formulas import size_in_bytes
from .program import read_program
from .values import Json, variant

# A graph's JSON compresses about fifty times. A zip bomb can reach a thousand.
_MOST_GROWTH = 300
_ALWAYS_ALLOWED = 16 << 20


def read_json(archive: zipfile.ZipFile, member: str) -> Any:
    info = archive.getinfo(member)
    # With other compression methods, zipfile does not limit how large one block becomes.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member} is compressed by a method that torch does not use")
    if info.file_size > max(_ALWAYS_ALLOWED, _MOST_GROWTH * info.compress_size):
        raise ValueError(f"{member} would unpack to {info.file_size:,} bytes, too many for a graph")
    check_limit("BYTES", info.file_size, f"{member} unpacks to")
    with archive.open(info) as file:
        return json.loads(file.read(info.file_size))


_PROGRAM = re.compile(r"(?:[^/]*/)?(?:models/([^/]+)|serialized_exported_program)\.json")
# Past this size, a pickle's overhead of a few kilobytes is too small to matter.
_LARGE_PICKLE = 1 << 20


def method_order(method: str) -> tuple[bool, str]:
    """Sort methods with `forward` first, and the others by name."""
    return method != "forward", method


def programs_in(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map each program file in the archive to its method's name."""
    found = filter(None, map(_PROGRAM.fullmatch, archive.namelist()))
    return {m[0]: "forward" if m[1] in (None, "model") else m[1] for m in found}


def read_pt2(archive: zipfile.ZipFile) -> Contents:
    graphs: list[Graph] = []
    for member, method in sorted(programs_in(archive).items(), key=lambda m: method_order(m[1])):
        name = unique_name(method, (graph.name for graph in graphs))
        program = read_json(archive, member)
        graphs.append(graph := read_program(program, name, (method,)))
        try:
            _measure_packed_weights(archive, member, program, graph)
        except Exception as error:  # The graph needs nothing from the weights' files.
            graph.warnings.append(
                public(
                    f"The weights of {name!r} could not be measured, so a packed one may show the "
                    "size of the floats that it stands for. "
                )
                + sentence(one_line(error))
            )
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])


def _measure_packed_weights(
    archive: zipfile.ZipFile, member: str, program: Json, graph: Graph
) -> None:
    """Record which weights are tied, and each tensor subclass's size. No pickle is loaded."""
    root, _, file = member.rpartition("models/")
    folder = f"{root}data/weights/"
    config = f"{folder}{file.removesuffix('.json')}_weights_config.json"
    members = set(archive.namelist())
    if config not in members:
        return
    saved = read_json(archive, config)["config"]
    first: dict[str, str] = {}
    for name, entry in saved.items():  # Tied weights are the same part of the same file.
        if (
            first.setdefault(key := f"{entry['path_name']} {entry.get('tensor_meta')}", name)
            != name
        ):
            facts_of(graph).ties[name] = first[key]
    for kind, spec in map(variant, program["graph_module"]["signature"].get("input_specs", [])):
        entry = saved.get(spec.get(f"{kind}_name"), {})
        if not entry.get("use_pickle") or (path := folder + entry["path_name"]) not in members:
            continue
        node = graph.by_id[spec["arg"]["name"]]
        for value in node.outputs[:1]:
            size = _stored_bytes(archive, archive.getinfo(path))
            # Every subclass is pickled. It is packed only if it is smaller than its shape implies.
            if value.stored_dtype or size < (size_in_bytes(value) or 0):
                dtype = value.stored_dtype or "packed"
                node.outputs = [replace(value, stored_bytes=size, stored_dtype=dtype)]


def _stored_bytes(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> int:
    """Add up the storages in a `torch.save` zip, or fall back on the size of the whole pickle."""
    if info.file_size > _LARGE_PICKLE or info.compress_type != zipfile.ZIP_STORED:
        return info.file_size
    data = io.BytesIO(archive.read(info))
    if not zipfile.is_zipfile(data):
        return info.file_size
    with zipfile.ZipFile(data) as inner:
        return sum(each.file_size for each in inner.infolist() if "/data/" in each.filename)
