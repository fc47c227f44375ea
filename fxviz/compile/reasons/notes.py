"""Puts each event of a compile on its node, as a note, when the node's graph is parsed.

A record seldom names a node. It has the user's line, and its other fields narrow down the ops of
that line. If several ops remain, the note says so.
"""

from __future__ import annotations

import ntpath
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

from ...model.graph import Graph, Node
from ...model.outline import Event
from ...model.parts import Frame, Note
from ...model.privacy import edited, joined, public
from ..compiles import NodeEvent
from ..records import PARTIAL

_TENSOR_PART = re.compile(r"^type\((.*)\)$|\.(?:size\(\)|stride\(\)|ndim|dtype|requires_grad).*")
_MOST_LINES = 4
_SYMBOL = re.compile(r"\b(?:u|zuf)\d+\b")
_ROOT = re.compile(r"^(?!G\[)(\w+)")
# Functions of torch's shape code that give away which op was running.
_SIGNS = {
    "meta_mm": ("mm", "matmul", "linear", "addmm"),
    "common_meta_baddbmm_bmm": ("bmm", "matmul", "baddbmm", "einsum"),
    "_reshape_view_helper": ("view", "reshape", "unflatten"),
    "infer_size": ("add", "sub", "mul", "truediv", "div", "iadd", "imul", "where"),
    "_broadcast_shapes": ("add", "sub", "mul", "truediv", "div", "iadd", "imul", "where"),
}


def input_name(subject: str) -> str:
    """Return Dynamo's name for the input that a guard tests, such as `l_x_` for `x.size()[0]`."""
    source = _ROOT.sub(r"L['\1']", _TENSOR_PART.sub(lambda found: found[1] or "", subject))
    return re.sub(r"[^a-zA-Z0-9]+", "_", source).lower()


def mark(graph: Graph, events: Iterable[tuple[NodeEvent, Event]]) -> None:
    for node_event, event in events:
        node, title, remark = _FINDERS[node_event.kind](graph, node_event)
        if node is None:
            continue
        # The navigator has torch's whole message.
        message = edited(event.text, partial(_opening, lines=1 if event.guards else _MOST_LINES))
        lines = [message, *_changes(event), public(remark)]
        if event.where:
            lines.append(f"{ntpath.basename(event.where)}: {event.code}".removesuffix(": "))
        severity: Literal["info", "error"] = "error" if node_event.kind == "failure" else "info"
        node.notes += (Note(title, joined("\n", filter(None, lines)), severity),)


def _opening(text: str, lines: int) -> str:
    return "\n".join(re.split(r"\n\s*(?:\n|Hint: )", text)[0].split("\n")[:lines])


def _changes(event: Event) -> list[str]:
    known = (guard for guard in event.guards[:1] if guard.old and guard.new)
    return [f"{guard.subject}: {guard.old} → {guard.new}" for guard in known]


_Found = tuple[Node | None, str, str]


def _graph_break(graph: Graph, node_event: NodeEvent) -> _Found:
    # An op at a line of torch's own may be from any call of that module.
    nodes = _on_line(graph, node_event.frames[-1:]) or graph.nodes
    return nodes[-1] if nodes else None, "Graph break", ""


def _recompile(graph: Graph, node_event: NodeEvent) -> _Found:
    on_line = _on_line(graph, node_event.frames)
    node = _input(graph, node_event.source) or (on_line[0] if len(on_line) == 1 else None)
    return node, "Recompiled", ""


def _specialisation(graph: Graph, node_event: NodeEvent) -> _Found:
    title = f"Specialised to {node_event.value}"
    if node_event.name in graph.by_id:
        return graph[node_event.name], title, ""
    ops = _on_line(graph, node_event.frames) if node_event.inside else []
    if not ops:
        return _input(graph, node_event.source), title, ""
    signs = {op for name in node_event.inside for op in _SIGNS.get(name, ())}
    signs |= {name.removeprefix("meta_").strip("_") for name in node_event.inside}
    for fits in (
        lambda node: _reads_size(node, node_event.value),
        lambda node: not signs.isdisjoint(node.target.split(".")),
    ):
        ops = list(filter(fits, ops)) or ops
    doubt = (
        f"The record names no op. This is the first of {len(ops)} there that could have done it."
    )
    return ops[0], title, doubt if len(ops) > 1 else ""


def _failure(graph: Graph, node_event: NodeEvent) -> _Found:
    title = "Unsound" if graph.kind == "exported_program" else "Failed"
    if "Constraints violated" in node_event.text:  # They are checked once all has been traced.
        return _specialisation(graph, node_event.cause)[0] if node_event.cause else None, title, ""
    ops = [node for node in graph.walk() if node.op.startswith("call_")]
    if graph.kind not in PARTIAL or graph.kind == "fx_interpreter_error":
        on_line = _on_line(graph, node_event.frames)
        if node_event.name:
            return graph.by_id.get(node_event.name), title, ""
        if not node_event.target:
            symbols = set(_SYMBOL.findall(node_event.value))
            makers = (
                n for n in ops if symbols & set(_SYMBOL.findall(" ".join(map(str, n.outputs))))
            )
            return next(makers, None), title, ""
        named = [node for node in ops if node.target == node_event.target]
        named = [node for node in named if node in on_line] or named
        doubt = f"This is the first of {len(named)} calls of that op." if len(named) > 1 else ""
        return named[0] if named else None, title, doubt
    # A tracer adds a node before it runs the op, so the one that raised has no result.
    if ops and not ops[-1].outputs:
        return ops[-1], title, ""
    last = (ops or graph.nodes)[-1] if graph.nodes else None
    return last, "Stopped after this", "This is the last node that was traced."


_FINDERS = {
    "graph break": _graph_break,
    "recompile": _recompile,
    "specialisation": _specialisation,
    "failure": _failure,
}


def _on_line(graph: Graph, frames: Sequence[Frame]) -> list[Node]:
    """List the ops of the innermost frame that has any."""
    ops = [node for node in graph.walk() if node.op.startswith("call_") and node.source]
    for frame in reversed(frames):
        place = frame.file, frame.line
        if found := [n for n in ops if any((f.file, f.line) == place for f in n.source)]:
            return found
    return []


def _input(graph: Graph, subject: str) -> Node | None:
    if not subject:
        return None
    # An exported program's inputs have the user's own names.
    names = input_name(subject), _TENSOR_PART.sub("", subject)
    inputs = (node for node in graph.nodes if node.op == "placeholder")
    return next((node for node in inputs if node.name.lower() in names), None)


def _reads_size(node: Node, size: str) -> bool:
    values = (value for id in node.inputs for value in node.graph[id].outputs)
    return any(size in map(str, value.shape or ()) or value.text == size for value in values)
