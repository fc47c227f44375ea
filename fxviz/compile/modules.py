"""Infers the module of each op of a logged graph, whose text names only the weights' modules.

An op that reads a weight is in that weight's module. A module's ops are traced one after another,
so an op between two such ops is at least in the module that holds both. It is placed deeper only
where its source line is in the same function as a line that is known to be that module's. Later
stages may reorder their ops, so they take the modules of the nodes that have kept their names.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce

from ..model.graph import Graph, Node
from ..model.parts import Frame, Scope, Table
from ..model.privacy import public
from .compiles import unpack
from .stages import CompileStage

_TITLE = "Modules"
_EVIDENCE = "inferred from the names of weights and from source lines"
# In the usual layout, two classes' `forward` have an `__init__` and more lines than this between.
_WIDEST_GAP = 8
_DEEPEST = 32

Path = tuple[str, ...]


@dataclass(slots=True)
class _Op:
    node: Node
    # The weight that it reads, if it reads one.
    weight: Node | None
    # The deepest module that it is known to be in.
    path: Path = ()
    # The module whose source has this op's line. For a torch layer, that is the layer's caller.
    owner: Path | None = None
    # Whether `owner` was inferred from a neighbouring line.
    is_settled: bool = False


def infer_modules(stage: CompileStage, graphs: Mapping[CompileStage, Graph]) -> None:
    graph, parent = graphs[stage], graphs[stage.parent] if stage.parent else None
    if parent and not _has_modules(stage):  # The stages before it need not be parsed then.
        return
    is_traced = graph.kind.startswith("aot_") and parent and not parent.kind.startswith("aot_")
    if parent and not is_traced:
        _inherit(graph, parent)
    elif _name_inputs(graph, parent) if parent else any(node.scope for node in graph.nodes):
        forward, backward = _directions(graph)
        _drop_tied(forward + backward)
        for ops in (forward, backward[::-1]):
            _place(ops)
        if parent and parent.snapshot:  # A cache gave this graph as text.
            _refine(forward + backward, parent)
        for op in forward + backward:
            op.node.scope = _scope(op.path)
    calls = [node for node in graph.nodes if node.op in ("call_function", "call_method")]
    if placed := [node for node in calls if node.scope]:
        for node in placed:
            node.meta = node.meta | {"module": public(_EVIDENCE)}
        rows = (("≈ Inferred", f"{len(placed):,} of {len(calls):,} ops"),)
        graph.summary[_TITLE] = public(Table(_TITLE, rows))


def _has_modules(stage: CompileStage) -> bool:
    """Return whether the first graph of a stage's compile names any weight's module."""
    while stage.parent:
        stage = stage.parent
    return stage.logged.live is not None or "_modules_" in unpack(stage.logged.text)


def _inherit(graph: Graph, parent: Graph) -> None:
    olds = parent.by_id
    for node in graph.nodes:
        old = olds.get(node.id)
        if old is None or node.op == "output":
            continue
        if node.op == old.op == "placeholder" and node.outputs == old.outputs:
            _copy_weight(node, old)
        elif node.op.startswith("call") and node.source[-1:] == old.source[-1:]:
            node.scope = node.scope or old.scope


def _copy_weight(node: Node, old: Node) -> None:
    if old.look.form == "weight":
        node.role, node.look, node.scope = old.role, old.look, old.scope


def _name_inputs(graph: Graph, parent: Graph) -> bool:
    """Copy the parent's weight names to the inputs by position.

    Return False if the shapes differ.
    """
    olds, news = (
        [n for n in each.nodes if n.op == "placeholder" and not n.id.startswith("tangents_")]
        for each in (parent, graph)
    )
    old, new = ([[v.shape for v in node.outputs] for node in each] for each in (olds, news))
    if old == new:
        for node, origin in zip(news, olds, strict=True):
            _copy_weight(node, origin)
    return old == new


def _directions(graph: Graph) -> tuple[list[_Op], list[_Op]]:
    """Split the ops into forward and backward, at the first op that reads a tangent."""
    # Maps each weight, and each node computed from one weight alone, to that weight.
    weights = {node.id: node for node in graph.nodes if node.look.form == "weight" and node.scope}
    forward: list[_Op] = []
    backward: list[_Op] = []
    for node in graph.nodes:
        if node.op not in ("call_function", "call_method"):
            continue
        inputs = [ref.node for _, ref in node.refs]
        read = [weights[id] for id in inputs if id in weights]
        weight = read[0] if read and all(each.scope == read[0].scope for each in read) else None
        if weight and len(read) == len(inputs):
            weights[node.id] = weight
        is_backward = backward or any(id.startswith("tangents_") for id in inputs)
        (backward if is_backward else forward).append(_Op(node, weight))
    return forward, backward


def _place(ops: list[_Op]) -> None:
    _bracket(ops)
    _spread(ops, 1)
    _spread(ops, -1)
    # The remaining ops are in code that reads no weight, such as a layer's residual sums.
    for op in ops:
        if op.weight is None and op.owner is None and op.path:
            op.owner = op.path
    _spread(ops, 1)
    _spread(ops, -1)


def _refine(ops: list[_Op], live: Graph) -> None:
    """Narrow each op's module to those that ran the same source line in the live graph."""
    ran: dict[Frame, set[Path]] = {}
    for node in live.nodes:
        if node.op.startswith("call") and node.source:
            ran.setdefault(node.source[-1], set()).add(_path(node))
    for op in ops:
        paths = ran.get(frame, ()) if (frame := _frame(op)) else ()
        if fitting := [path for path in paths if _holds(op.path, path)]:
            op.path = reduce(_common, fitting)


def _path(node: Node) -> Path:
    return tuple(filter(None, node.module.split(".", _DEEPEST)))


def _frame(op: _Op) -> Frame | None:
    return op.node.source[-1] if op.node.source else None


def _drop_tied(ops: list[_Op]) -> None:
    """Ignore a tied weight where another line reads it, since it is named for one module only."""
    lines: dict[str, Frame | None] = {}
    for op in ops:
        if op.weight and lines.setdefault(op.weight.id, _frame(op)) != _frame(op):
            op.weight = None


def _bracket(ops: list[_Op]) -> None:
    # By module: the first op in it that read a weight, and so starts each of its calls.
    openers: dict[Path, _Op] = {}
    waiting: list[_Op] = []
    last: _Op | None = None
    for op in ops:
        if op.weight is None:
            waiting.append(op)
            continue
        op.path = _path(op.weight)
        op.owner = _owner(
            op.path, op.weight.look.label, frame.code if (frame := _frame(op)) else ""
        )
        between = _common(last.path, op.path) if last else ()
        for depth in range(len(op.path), 0, -1):
            opener = openers.setdefault(op.path[:depth], op)
            same = opener.weight is op.weight and opener.node.target == op.node.target
            if same and opener is not op and depth <= len(between):  # It is called again.
                between = op.path[: depth - 1]
        if len(op.path) > len(between) and op.path[len(between)].isdecimal():
            between = between[:-1]  # A list of modules has no ops of its own.
        for each in waiting:
            each.path = between
        waiting, last = [], op


@lru_cache(maxsize=4096)
def _owner(path: Path, weight: str, code: str) -> Path | None:
    named = set(re.findall(r"\bself\.(\w+)", code))
    if weight in named:
        return path
    return path[:-1] if path and path[-1] in named else None


def _common(first: Path, second: Path) -> Path:
    pairs = zip(first, second, strict=False)
    return first[: next((n for n, (a, b) in enumerate(pairs) if a != b), len(second))]


def _spread(ops: list[_Op], direction: int) -> None:
    """Give each op the module of a nearby earlier line in its function, if that may be running."""
    # The modules that may be open, each with the latest line of its own code.
    running: dict[Path, Frame] = {}
    for op in ops[::direction]:
        frame = _frame(op)
        if op.weight:
            running = {path: line for path, line in running.items() if _holds(path, op.path)}
        elif frame and not op.is_settled:
            near = [path for path, line in running.items() if _follows(frame, line, direction)]
            if near:
                op.owner, op.is_settled = max(near, key=len), True
                op.path = op.owner if _holds(op.path, op.owner) else op.path
        if frame and op.owner is not None:
            running[op.owner] = frame


def _holds(outer: Path, inner: Path) -> bool:
    return inner[: len(outer)] == outer


def _follows(frame: Frame, other: Frame, direction: int) -> bool:
    is_near = 0 <= direction * (frame.line - other.line) <= _WIDEST_GAP
    return is_near and (frame.file, frame.function) == (other.file, other.function)


@lru_cache(maxsize=4096)
def _scope(path: Path) -> Scope | None:
    return Scope(_scope(path[:-1]), ".".join(path)) if path else None
