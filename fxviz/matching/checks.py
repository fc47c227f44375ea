"""Flags what a pass broke: lost metadata, changed outputs, and dead nodes left behind."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..model.change import Change, Link
from ..model.contents import Contents
from ..model.errors import sentence, shortened
from ..model.finding import Finding, first_sentence, noted, user_frame
from ..model.frames import frame_at, is_library
from ..model.graph import Graph, Node
from ..model.outline import PARTITION, MadeBy
from ..model.parts import Note, Value
from ..model.privacy import edited, public
from ..ops.backends import is_lowering_code
from ..report import counted
from .outcome import is_lowered
from .side import Side, is_call, sides_of


def flag_problems(change: Change) -> None:
    before, after = change.before, change.after
    old_dead, new_dead = _dead(before, or_unread=True), _dead(after)
    has_values, sides = _has_values(before), sides_of(before, after)
    for link in change.links:
        kept = link.kind == "kept" and link.after[0] not in new_dead
        if kept and before.by_id[link.before[0]].args is after.by_id[link.after[0]].args:
            # The reader shares `args` only with a node that it found unchanged.
            continue
        olds = [before.by_id[id] for id in link.before]
        had, was_dead = _EarlierMeta.of(olds, has_values), not old_dead.isdisjoint(link.before)
        for id in link.after:
            node = after.by_id[id]
            if node.look.form == "op" and not node.subgraphs and not sides[1].as_printed:
                _flag_losses(node, had)
            if id in new_dead and node.look.form == "op" and not was_dead:
                _flag(node, "Dead", "Nothing uses its result. Call graph.eliminate_dead_code().")
        if olds and link.after:
            _flag_outputs(link, *sides)


# By a note's title: what a stage did to those nodes.
_DAMAGE = {
    "Shape changed": "changed the shape of {}",
    "Dtype changed": "changed the dtype of {}",
    "No value": 'left {} with no meta["val"]',
    "Dead": "left {} that nothing uses",
    "No stack trace": "lost the stack trace of {}",
    "No module path": "lost the module path of {}",
}
# The title of the note on the node at which a pass raised.
PASS_FAILED = public("Pass failed")
_HARMFUL = ("Shape changed", "Dtype changed", "No value")


def pass_findings(contents: Contents) -> Iterator[Finding]:
    """Say which pass raised, and what each of the user's own passes broke."""
    events = ((s.path, e) for s in contents.outline for a in s.accounts for e in a.events)
    failed_compiles = {path for path, event in events if event.kind == "failure"}
    for graph in contents.graphs:
        made = graph.made_by
        if made and made.error:
            # A pipeline that went on has caught the error, and a compile reports its own.
            if not graph.outgoing and graph.path not in failed_compiles:
                yield _failure(graph, made)
        elif graph.incoming and graph.kind != PARTITION and not (made and _is_upstream(made)):
            yield from _damage(graph, graph.incoming.before)


def _failure(graph: Graph, made: MadeBy) -> Finding:
    error = edited(made.error, lambda text: shortened(text.strip().partition("\n")[0], 300))
    title = public(f"The pass {made.name} failed with ") + sentence(error)
    detail = public(f"The stage {graph.name!r} is the graph as that pass got it.")
    notes = {node: n for node in graph.walk() for n in node.notes if n.title == PASS_FAILED}
    for node, note in notes.items():
        detail += public(f" Its node is {node.id!r}. ") + note.text
    source = user_frame(notes) or frame_at(made.where, function=made.name)
    return Finding("failure", "error", title, detail, "", graph, list(notes), source)


def _is_upstream(made: MadeBy) -> bool:
    if made.where:
        return is_library(made.where) or is_lowering_code(made.where)
    return bool(made.phase)


def _damage(graph: Graph, before: Graph) -> Iterator[Finding]:
    for label, (nodes, note) in noted(graph, _DAMAGE).items():
        # Lowering and quantising change dtypes on purpose, as other inputs change shapes.
        is_meant = is_lowered(graph) or "quantization" in graph.overlays
        is_harmful = label in _HARMFUL and not is_meant and _inputs(before) == _inputs(graph)
        what = _DAMAGE[label].format(counted(len(nodes), "node"))
        fact, advice = first_sentence(note.text)
        yield Finding(
            "conversion",
            "warning" if is_harmful else "info",
            public(f"The stage {graph.name!r} {what}."),
            public(f"The first is {nodes[0].id!r}. ") + fact,
            advice,
            graph,
            nodes,
            user_frame(nodes),
            weight=-list(_DAMAGE).index(label),
        )


def _inputs(graph: Graph) -> list[list[str]]:
    """Describe a graph's inputs and weights."""
    return sorted(
        [str(value) for value in node.outputs] for node in graph if not node.refs and node.role
    )


def _flag(node: Node, title: str, text: str) -> None:
    if all(note.title != title for note in node.notes):
        node.notes += (public(Note(title, text)),)


def _has_values(graph: Graph) -> bool:
    if not graph.snapshot:
        return False
    calls = graph.snapshot.calls
    ops = [calls[n.id].has_value for n in graph.nodes if n.look.form == "op" and n.id in calls]
    return 2 * sum(ops) > len(ops)


class _EarlierMeta(NamedTuple):
    """The metadata that the earlier nodes of a link had, which the later ones should keep."""

    value: bool
    source: bool
    module: bool
    is_added: bool

    @classmethod
    def of(cls, olds: list[Node], graph_has_values: bool) -> _EarlierMeta:
        snapshot = olds[0].graph.root.snapshot if olds else None
        kept = (snapshot.calls.get(old.id) for old in olds) if snapshot else ()
        value = any(call and call.has_value for call in kept) if olds else graph_has_values
        calls = list(filter(is_call, olds))
        module = bool(calls) and all(old.module for old in calls)
        return cls(value, any(old.source for old in olds), module, not olds)


def _flag_losses(node: Node, had: _EarlierMeta) -> None:
    advice = "Copy it from the node that this one replaced."
    snapshot = node.graph.root.snapshot
    lacks_value = snapshot and node.id in snapshot.calls and not snapshot.calls[node.id].has_value
    # Quantisers insert their observers without values, and take them out again.
    if lacks_value and had.value and not (had.is_added and node.op == "call_module"):
        text = 'It has no meta["val"], which later passes need. Run FakeTensorProp.'
        _flag(node, "No value", text)
    if not node.source and had.source:
        _flag(node, "No stack trace", f'It lost meta["stack_trace"]. {advice}')
    if not node.module and had.module:
        _flag(node, "No module path", f'It lost meta["nn_module_stack"]. {advice}')


def _flag_outputs(link: Link, before: Side, after: Side) -> None:
    if len(link.before) == len(link.after) == 1:
        olds, news = [before.graph.by_id[link.before[0]]], [after.graph.by_id[link.after[0]]]
    else:
        olds, news = before.exits(link.before), after.exits(link.after)
    if len(olds) != 1 or len(news) != 1 or len(olds[0].outputs) != len(news[0].outputs):
        return
    for old, new in zip(olds[0].outputs, news[0].outputs, strict=True):
        if old != new and old.shape is not None and new.shape is not None:
            if old.dtype != new.dtype:
                _flag(news[0], "Dtype changed", f"Its output was {old}, and is now {new}.")
            if not _same_shape(old, new):
                _flag(news[0], "Shape changed", f"Its output was {old}, and is now {new}.")


def _same_shape(old: Value, new: Value) -> bool:
    """Compare two shapes, ignoring symbols' names, which a retrace may change."""
    first, second = ([s if isinstance(s, int) else None for s in v.shape or ()] for v in (old, new))
    return first == second


def _dead(graph: Graph, or_unread: bool = False) -> set[str]:
    """Find the ids of dead nodes.

    A file does not say which ops have side effects, so there `or_unread` counts every unused op as
    dead.
    """
    if graph.snapshot:
        dead = {id for id, call in graph.snapshot.calls.items() if call.unused}
    else:
        dead = {n.id for n in graph.walk() if or_unread and is_call(n) and not n.users}
    for node in reversed(graph.by_id.values()) if dead else ():
        unread = node.users and dead.issuperset(node.users) and is_call(node)
        if unread and not node.look.label.endswith("_") and "out" not in node.args:
            dead.add(node.id)
    return dead
