"""Flags what a pass broke: lost metadata, changed outputs, and dead nodes left behind."""

from __future__ import annotations

from ..schema.change import Change, Link
from ..schema.graph import Graph, Node
from ..schema.parts import Note, Value
from .side import Side, is_call, sides_of


def flag_problems(change: Change) -> None:
    before, after = change.before, change.after
    old_dead, new_dead = _dead(before, or_unread=True), _dead(after)
    has_values, sides = _has_values(before), sides_of(before, after)
    for link in change.links:
        kept = link.kind == "kept" and link.after[0] not in new_dead
        if kept and before.by_id[link.before[0]].args is after.by_id[link.after[0]].args:
            continue  # The reader found it untouched.
        olds = [before.by_id[id] for id in link.before]
        for id in link.after:
            node = after.by_id[id]
            if node.look.form == "op" and not node.subgraphs and not sides[1].as_printed:
                _flag_losses(node, olds, has_values)
            if id in new_dead and node.look.form == "op" and not old_dead.intersection(link.before):
                _flag(node, "Dead", "Nothing uses its result. Call graph.eliminate_dead_code().")
        if olds and link.after:
            _flag_outputs(link, *sides)


def _flag(node: Node, title: str, text: str) -> None:
    if all(note.title != title for note in node.notes):
        node.notes += (Note(title, text),)


def _has_values(graph: Graph) -> bool:
    if not graph.snapshot:
        return False
    calls = graph.snapshot.calls
    ops = [calls[n.id].has_value for n in graph.nodes if n.look.form == "op" and n.id in calls]
    return 2 * sum(ops) > len(ops)


def _flag_losses(node: Node, olds: list[Node], has_values: bool) -> None:
    advice = "Copy it from the node that this one replaced."
    snapshot = node.graph.root.snapshot
    if snapshot and node.id in snapshot.calls and not snapshot.calls[node.id].has_value:
        had = [o.graph.root.snapshot and o.graph.root.snapshot.calls.get(o.id) for o in olds]
        # Quantisers insert their observers without values, and take them out again.
        expected = has_values and node.op != "call_module"
        if any(call and call.has_value for call in had) if olds else expected:
            text = 'It has no meta["val"], which later passes need. Run FakeTensorProp.'
            _flag(node, "No value", text)
    if not node.source and any(old.source for old in olds):
        _flag(node, "No stack trace", f'It lost meta["stack_trace"]. {advice}')
    calls = list(filter(is_call, olds))
    if not node.module and calls and all(old.module for old in calls):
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
    """A retrace may give a symbolic size another name."""
    first, second = ([s if isinstance(s, int) else None for s in v.shape or ()] for v in (old, new))
    return first == second


def _dead(graph: Graph, or_unread: bool = False) -> set[str]:
    """A file does not say which ops have effects. `or_unread` then takes it that none has."""
    if graph.snapshot:
        dead = {id for id, call in graph.snapshot.calls.items() if call.unused}
    else:
        dead = {n.id for n in graph.walk() if or_unread and is_call(n) and not n.users}
    for node in reversed(graph.by_id.values()) if dead else ():
        unread = node.users and dead.issuperset(node.users) and is_call(node)
        if unread and not node.look.label.endswith("_") and "out" not in node.args:
            dead.add(node.id)
    return dead
