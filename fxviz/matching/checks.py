"""Flags what a pass broke: lost metadata, changed outputs, and dead nodes left behind."""

from __future__ import annotations

from typing import NamedTuple

from ..model.change import Change, Link
from ..model.graph import Graph, Node
from ..model.parts import Note, Value
from ..model.privacy import public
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
