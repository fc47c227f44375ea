"""Reads an ETRecord, live or from a file, as the exported graph and the lowered graphs."""

from __future__ import annotations

import copy
import os
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from ..matching.linking import match
from ..matching.respelling import settle
from ..matching.side import Side
from ..model.change import Change, Evidence, Link, LinkKind
from ..model.contents import Contents, unique_name
from ..model.errors import FxvizError, LimitError, one_line
from ..model.graph import Graph, Node
from ..model.parts import Ref
from ..readers.pt2.archive import method_order, read_json
from ..readers.pt2.metadata import ContextReader
from ..readers.pt2.program import read_program
from .handles import getitem_users, mark_handles

_Group = tuple[list[Node], list[Node]]


def link_origins(before: Graph, after: Graph, parents: dict[str, list[str]]) -> Change:
    """Link two graphs by provenance. `parents` maps ids in `after` to their origins in `before`."""
    links: list[Link] = []
    ends = [
        {node.id: node for node in graph.nodes if node.op in ("placeholder", "output")}
        for graph in (before, after)
    ]
    links += _paired(*ends)
    for old, new in _groups(before, after, parents):
        if len(old) == len(new) == 1 and not (old[0].subgraphs or new[0].subgraphs):
            links.append(_link(old, new, "from_node"))
            links += _paired(_getitems_by_index(old[0]), _getitems_by_index(new[0]))
        else:
            whole = [[part for node in side for part in _parts(node)] for side in (old, new)]
            links.append(_link(whole[0], whole[1], "from_node"))
    return Change(before, after, settle(Side(before), Side(after), links))


def _groups(before: Graph, after: Graph, parents: dict[str, list[str]]) -> list[_Group]:
    """Group the calls of both graphs that provenance connects."""
    group_of: dict[str, _Group] = {node.id: ([node], []) for node in _calls(before)}
    added: list[_Group] = []
    for node in _calls(after):
        found = {id(group_of[p]): group_of[p] for p in parents.get(node.id, ()) if p in group_of}
        if not found:
            added.append(([], [node]))
            continue
        first, *others = found.values()
        for old, new in others:
            first[0].extend(old)
            first[1].extend(new)
            group_of.update(dict.fromkeys((member.id for member in old), first))
        first[1].append(node)
    return [*{id(group): group for group in group_of.values()}.values(), *added]


def _calls(graph: Graph) -> list[Node]:
    return [n for n in graph.nodes if n.op == "call_function" and n.look.form != "pick"]


def _getitems_by_index(node: Node) -> dict[Any, Node]:
    return {user.refs[0][1].output: user for user in getitem_users(node)}


def _parts(node: Node) -> Iterator[Node]:
    """Yield a call with its subgraphs and `getitem` users, which have no saved provenance."""
    used = (node.graph[id] for id in node.inputs)
    yield from (body for body in used if body.look.form == "body" and body.users[0] == node.id)
    yield node
    for subgraph in node.subgraphs:
        yield from subgraph.walk()
    yield from _getitems_by_index(node).values()


def _paired(old: dict[Any, Node], new: dict[Any, Node]) -> Iterator[Link]:
    for key in {**old, **new}:
        sides = [[side[key]] if key in side else [] for side in (old, new)]
        yield _link(sides[0], sides[1], "structure")


def _link(old: list[Node], new: list[Node], evidence: Evidence) -> Link:
    kind: LinkKind = "replaced" if old and new else "removed" if old else "added"
    if [node.target for node in old] == [node.target for node in new]:
        pairs = zip(old, new, strict=True)
        same = all(
            a.outputs == b.outputs and _without_names(a.args) == _without_names(b.args)
            for a, b in pairs
        )
        kind = "kept" if same else "modified"
    return Link(kind, tuple(n.id for n in old), tuple(n.id for n in new), evidence)


def _without_names(value: Any) -> Any:
    """Strip the node names from arguments, since lowering renames nodes."""
    if isinstance(value, dict):
        return {key: _without_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_names(item) for item in value]
    return Ref if isinstance(value, Ref) else repr(value)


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
    # Use a file and not memory, because saving writes every weight once for each graph.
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
    """Map each method to the archive member that holds the graph that the partitioners saw."""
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
    """List the members that hold graphs added by the user. Each has a `_state_dict` beside it."""
    graphs = (member for member in members if "/" in member and f"{member}_state_dict" in members)
    return sorted(m for m in graphs if m.partition("/")[0] not in (_EDGE, _TRANSFORMED))
