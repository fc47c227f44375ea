"""Finds the first collective that two groups of ranks would not call alike."""

from __future__ import annotations

import ntpath
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from ...model.finding import Finding
from ...model.frames import frame_at
from ...model.graph import Node
from ...model.privacy import public
from ..collectives import collectives, group_of, op_of, operands, operation
from .groups import (
    FIRST,
    LEVELS,
    WORLD,
    Difference,
    Group,
    Key,
    Stage,
    users_line,
)

_HANGS = "The job hangs or gives wrong results unless all ranks call the same collectives in order."
_SAME_CALLS = "Call the collective on every rank, outside any branch on the rank or on its data."

_Stages = list[tuple[Key, Stage]]


def collective_difference(odd: Group, usual: Group) -> Difference | None:
    # A graph break on one rank only splits the same collectives between more graphs.
    overall = _compare(odd, usual, *_first_compiles(odd, usual))
    pairs = _paired_compiles(odd, usual, has_firsts=overall is not None)
    return next(filter(None, (_compare(odd, usual, *pair) for pair in pairs)), overall)


def _compare(odd: Group, usual: Group, own: _Stages, theirs: _Stages) -> Difference | None:
    own, theirs = ([each for each in side if each[1].digest.collectives] for side in (own, theirs))
    for end in (0, -1):  # Graphs that hash alike are not parsed.
        while (
            own and theirs and own[end][1].digest.collectives == theirs[end][1].digest.collectives
        ):
            del own[end], theirs[end]
    calls = (
        [(key, node) for key, stage in side for node in collectives(stage.graph)]
        for side in (own, theirs)
    )
    return _first_mismatch(odd, usual, *calls)


def _stages(group: Group, keys: Sequence[Key], level: Sequence[str]) -> _Stages:
    return [(key, stage) for key in keys for stage in group.compiles[key].at(level)]


def _first_compiles(odd: Group, usual: Group) -> tuple[_Stages, _Stages]:
    """List Dynamo's graph of each function's first compile, for both groups."""
    for own, other in ((odd, usual), (usual, odd)):
        for key, compile in own.compiles.items():
            twin = other.compiles.get(key)
            # A function that only one side gave up runs eagerly there, where no log sees it.
            if not compile.stages and (twin.stages if twin else compile.stops):
                return [], []
    firsts = ([key for key in group.compiles if not key[2]] for group in (odd, usual))
    return _stages(odd, next(firsts), [FIRST]), _stages(usual, next(firsts), [FIRST])


def _paired_compiles(
    odd: Group, usual: Group, has_firsts: bool
) -> Iterator[tuple[_Stages, _Stages]]:
    """Pair each compile with the other side's, unless one that it may run beside agrees with it."""
    for level in LEVELS:
        for own, other in ((odd, usual), (usual, odd)):
            for key, compile in own.compiles.items():
                if not key[2] and FIRST in level and not has_firsts:
                    continue
                # A recompile may run beside any of the other side's compiles of its function.
                twins = [
                    k
                    for k, each in other.compiles.items()
                    if (k[:2] == key[:2] if key[2] else k == key)
                    and each.stops == compile.stops
                    and len(each.at(level)) == len(compile.at(level))
                ]
                mine = _stages(own, [key], level)
                if twins and not any(_agree(mine, _stages(other, [k], level)) for k in twins):
                    theirs = _stages(other, [key if key in twins else twins[-1]], level)
                    yield (mine, theirs) if own is odd else (theirs, mine)


def _agree(first: _Stages, second: _Stages) -> bool:
    if [s.digest.collectives for _, s in first] == [s.digest.collectives for _, s in second]:
        return True
    nodes = ([n for _, stage in side for n in collectives(stage.graph)] for side in (first, second))
    return all(_is_same(*pair) for pair in zip_longest(*nodes))


def _is_same(first: Node | None, second: Node | None) -> bool:
    if not first or not second or operation(first) != operation(second):
        return False
    types = {operands(first), operands(second)}
    return len(types) == 1 or "" in types


def _call(node: Node) -> str:
    return operation(node) + (f" of {operands(node)}" if operands(node) else "")


def _first_mismatch(
    odd: Group, usual: Group, own: list[tuple[Key, Node]], theirs: list[tuple[Key, Node]]
) -> Difference | None:
    def line(node: Node) -> tuple[str, int] | None:
        frame = users_line([node])
        return (ntpath.basename(frame.file), frame.line) if frame else None

    # Of several calls that look alike, only their lines say which one was skipped.
    for end, by_line in ((0, True), (-1, True), (0, False)):
        while own and theirs and _is_same(mine := own[end][1], other := theirs[end][1]):
            if by_line and line(mine) != line(other):
                break
            del own[end], theirs[end]
    if not own and not theirs:
        return None
    is_skipped = len(own) != len(theirs)
    has_more = len(own) >= len(theirs)
    key, node = (own if has_more else theirs)[0]
    name = (odd if has_more else usual).compiles[key].name
    subgroups = [side.process_groups - {WORLD} for side in (odd, usual)]
    # The stages of a pipeline each have collectives of their own, in groups of their own.
    is_apart = all(subgroups) and subgroups[0].isdisjoint(subgroups[1]) and group_of(node) != "0"
    severity: Literal["error", "info"] = "info" if is_apart else "error"
    detail = (
        "They share no process group but the default one, so this may be meant."
        if is_apart
        else _HANGS
    )
    source = users_line([node])
    if not source:
        order = list(node.graph.root.walk())
        source = users_line(order[order.index(node) :: -1])
        detail += " The log does not give the call's own line, so the nearest before it is shown."
    finding = Finding(
        "ranks",
        severity,
        "",
        public(detail),
        public(_SAME_CALLS * (not is_apart)),
        graph=node.graph.root,
        nodes=[node],
        source=source or frame_at((odd if has_more else usual).compiles[key].summary.where),
        in_warnings=False,
    )
    rest = public(f"{_call(node)} in {name}")
    if is_skipped:
        rest = public(f"the collective {_call(node)} in {name}")
        return Difference(finding, not has_more, "skip", rest, "call it", key)
    is_reordered = (
        sorted(op_of(n) + operands(n) for _, n in own)
        == sorted(op_of(n) + operands(n) for _, n in theirs)
        and len(own) > 1
    )
    if is_reordered:
        rest = public(f"collectives in another order in {name}, with {_call(node)} first")
    instead = f"call {_call(theirs[0][1])}{' first' * is_reordered}"
    return Difference(finding, True, "call", rest, instead, key)
