"""An ETRecord, as a file or live: the exported program, and what lowering did with each op."""

from __future__ import annotations

import copy
import os
import tempfile
import zipfile
from typing import IO, Any

from ...matching.linking import match
from ...schema.contents import Contents, unique_name
from ...schema.errors import FxvizError, LimitError, one_line
from ..archive.context import ContextReader
from ..archive.members import read_json
from ..archive.program import read_program
from ..archive.pt2 import method_order
from .handles import mark_handles
from .origins import link_origins

_EDGE = "edge_dialect_exported_program"
_TRANSFORMED = "edge_after_transform"
_EXPORTED = "exported_program"


def read_etrecord(file_or_path: IO[bytes] | str | os.PathLike[str], name: str) -> Contents:
    try:
        with zipfile.ZipFile(file_or_path) as archive:
            return _read(archive)
    except LimitError as error:
        raise LimitError(f"{name} is refused: {error}") from None
    except Exception as error:
        raise FxvizError(
            f"{name} is a damaged ETRecord ({one_line(error)}). Copy it again, or save it again "
            "with get_etrecord().save()."
        ) from error


def read_live_etrecord(record: Any) -> Contents:
    # On disk, because saving writes every weight once for each graph.
    with tempfile.TemporaryFile() as file:
        try:
            copy.copy(record).save(file)  # save() sets an attribute.
        except Exception as error:
            raise FxvizError(
                f"This ETRecord cannot be read ({one_line(error)}). Take it from the result of "
                "to_executorch(), or pass the lowered program itself."
            ) from error
        return read_etrecord(file, "This ETRecord")


def _read(archive: zipfile.ZipFile) -> Contents:
    members = set(archive.namelist())

    def optional(member: str) -> Any:
        return read_json(archive, member) if member in members else None

    methods = _edge_members(archive.namelist())
    handles, delegates = read_json(archive, "debug_handle_map"), optional("delegate_map") or {}
    saved, export_id = optional(_EXPORTED), optional("export_graph_id")
    # A record keeps one exported program, however many methods it has.
    exported_method = "forward" if "forward" in methods else next(iter(methods))
    suffixes = {method: f": {method}" if len(methods) > 1 else "" for method in methods}
    lowered = {}
    parents: dict[str, list[str]] = {}
    for method, member in methods.items():
        context = ContextReader()
        name = f"lowered{suffixes[method]}"
        lowered[method] = graph = read_program(read_json(archive, member), name, (method,), context)
        mark_handles(graph, handles.get(method, {}), delegates.get(method, {}))
        found = {
            id: [origin for graph_id, origin in origins if graph_id == export_id]
            for id, origins in context.origins.items()
        }
        if not parents and any(found.values()):
            exported_method, parents = method, found
    graphs, changes = list(lowered.values()), []
    if saved is not None:
        exported = read_program(saved, f"exported{suffixes[exported_method]}", (exported_method,))
        graphs.insert(graphs.index(lowered[exported_method]), exported)
        after = lowered[exported_method]
        changes.append(
            link_origins(exported, after, parents) if parents else match(exported, after)
        )
    for member in _extra_members(members):
        module, _, method = member.rpartition("/")
        name = unique_name(f"{module}: {method}", (graph.name for graph in graphs))
        graphs.append(read_program(read_json(archive, member), name, (module, method)))
    return Contents(graphs, changes, [text for graph in graphs for text in graph.warnings])


def _edge_members(members: list[str]) -> dict[str, str]:
    """By method, the member that holds the graph that the partitioners saw."""
    beside = {m + end for m in members for end in ("_state_dict", "_constants", "_example_inputs")}
    result = {}
    for member in members:
        folder, _, method = member.partition("/")
        if folder == _EDGE and member not in beside:
            # Older releases keep one method, with no name.
            method = method or "forward"
            transformed = f"{_TRANSFORMED}/{method}"
            result[method] = transformed if transformed in members else member
    if not result:
        raise ValueError("it holds no edge graph")
    return {method: result[method] for method in sorted(result, key=method_order)}


def _extra_members(members: set[str]) -> list[str]:
    """The graphs that the user added. Each graph has its weights in a member beside it."""
    graphs = (member for member in members if "/" in member and f"{member}_state_dict" in members)
    return sorted(m for m in graphs if m.partition("/")[0] not in (_EDGE, _TRANSFORMED))
