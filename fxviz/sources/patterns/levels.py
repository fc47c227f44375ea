"""Notices a pattern that is written in another set of ops than the graph."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx

from ...schema.errors import FxvizError
from ..fx.compat import GUARDS, OpOverload, OpOverloadPacket
from ..fx.targets import is_higher_order, schema_of
from .compat import is_composite
from .wanted import Rule, family, spelled

_PYTHON, _PACKET, _ATEN, _EDGE = "torch", "packet", "ATen", "Edge"
_NAMES = {
    _PYTHON: "torch's Python functions",
    _PACKET: "ATen operators with no overload",
    _ATEN: "ATen operators",
    _EDGE: "Edge operators",
}
# By the graph's level.
_WAYS_OUT = {
    _PYTHON: "Write the pattern with the calls that the model makes, or export the model.",
    _PACKET: "Write the pattern with the same operators, or export the model.",
    _ATEN: "Export the pattern with torch.export.export, or write it with those overloads.",
    _EDGE: "Write the pattern with exir_ops.edge, or take it through to_edge too.",
}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _level(op: str, target: Any) -> str | None:
    """None for what graphs of every level hold, such as `getitem` and custom operators."""
    if not op.startswith("call_") or target is operator.getitem or is_higher_order(target):
        return None
    if isinstance(target, OpOverload | OpOverloadPacket):
        level = _ATEN if isinstance(target, OpOverload) else _PACKET
        return level if str(target).startswith(("aten.", "prims.")) else None
    if schema_of(target):
        return _EDGE
    return None if target == GUARDS else _PYTHON


def check_levels(rules: Sequence[Rule], kinds: Iterable[fx.Node]) -> list[str]:
    """Raises if no op of the patterns is at the graph's level, and warns if some are not.

    `kinds` has a node for each thing that the graph calls.
    """
    found: dict[str, list[fx.Node]] = {}
    for node in kinds:
        # Arithmetic on sizes is Python's at every level.
        level = _level(node.op, node.target)
        if level and not (level == _PYTHON and isinstance(node.meta.get("val"), _NUMBERS)):
            found.setdefault(level, []).append(node)
    wants = [
        (want, levels)
        for rule in rules
        for want in rule.ops()
        if (levels := [level for t in want.targets if (level := _level(want.op, t))])
    ]
    strays = [(want, levels[0]) for want, levels in wants if found.keys().isdisjoint(levels)]
    if not found or not strays or (len(rules) > 1 and len(strays) < len(wants)):
        return []
    theirs = max(found, key=lambda level: len(found[level]))
    names = {family(node.target): node for node in found[theirs]}
    want, mine = min(strays, key=lambda stray: family(stray[0].targets[0]) not in names)
    example = names.get(family(want.targets[0]), found[theirs][0])
    text = (
        f"is at another level than the graph. It calls {_NAMES[mine]}, such as {want.spelled()}, "
        f"and the graph calls {_NAMES[theirs]}, such as {spelled(example.op, example.target)}. "
        f"{_WAYS_OUT[theirs]}"
    )
    if len(strays) == len(wants):
        raise FxvizError(f"The pattern {text}")
    return [f"Part of the pattern {text}"]


def missing_ops(rules: Sequence[Rule], kinds: Sequence[fx.Node]) -> list[str]:
    """Warns of a lone pattern's ops that the graph cannot have, as it was made in another way."""
    if len(rules) > 1:
        return []
    absent = [want for want in rules[0].ops() if not any(map(want.takes, kinds))]
    warnings = []
    if any(want.op == "get_attr" for want in absent):
        warnings.append(
            "The pattern reads a weight as an attribute, and the graph has no such attribute. "
            "An ExportedProgram takes its weights as inputs, so make them the pattern's inputs too."
        )
    # Export keeps these whole, and both `run_decompositions` and Inductor break them up.
    whole = [want.spelled() for want in absent if is_composite(want.targets[0])]
    if whole and not any(is_composite(node.target) for node in kinds):
        warnings.append(
            f"The graph has no {' or '.join(dict.fromkeys(whole))}, and looks decomposed. Put the "
            "pattern through the same decompositions, as with run_decompositions()."
        )
    return warnings
