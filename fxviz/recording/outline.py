"""Prints the outline of a Document's passes: its phases, and the passes directly in each.

`js/state/passes.ts` draws the same outline.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ..model.contents import Contents
from ..model.errors import shortened
from ..model.graph import Graph
from ..model.privacy import printable
from ..report import Quantity, counted

_KINDS = ("replaced", "added", "modified", "removed")
_QUIET = "no node changed"
# A longer run of numbered groups, such as partitions, is printed as one line.
_MOST_ALIKE = 3
_MOST_LINES = 8
_MOST_PHASES = 30
_MOST_COMPILES = 5


class _Pass(NamedTuple):
    name: str
    # The titles of the groups round it, outermost first.
    place: tuple[str, ...]
    seconds: float | None
    # A pass that changed nothing has no stage.
    stage: Graph | None = None


class _Group(NamedTuple):
    title: str
    passes: list[_Pass]


def outline_of(contents: Contents) -> list[str]:
    """Give the outline's lines. There are none unless passes were recorded."""
    parts: dict[str, list[Graph]] = defaultdict(list)
    for graph in contents.graphs:
        parts[" ".join(graph.path) if contents.outline else ""].append(graph)
    watched = {path: part for path, part in parts.items() if any(g.made_by for g in part)}
    lines: list[str] = []
    for index, (path, graphs) in enumerate(watched.items()):
        methods = {" ".join(graph.path) for graph in graphs} - {""}
        passes = [each for graph in graphs for each in _passes(graph, len(methods) > 1, path)]
        if index < _MOST_COMPILES or _failure(passes):
            lines.append(_line(_Group(path or "Passes", passes)))
            lines += _lines(passes, 0, methods)
    if len(watched) > _MOST_COMPILES:
        lines.append(f"{len(watched):,} compiles have passes, and the viewer has them all.")
    return list(map(printable, lines))


def _passes(graph: Graph, several_methods: bool, prefix: str) -> list[_Pass]:
    made, method = graph.made_by, " ".join(graph.path) * several_methods
    if made is None:
        return [_Pass(graph.name.removeprefix(f"{prefix} "), (), graph.seconds, graph)]

    def placed(phase: tuple[str, ...]) -> tuple[str, ...]:
        return (phase[0], method, *phase[1:]) if method and phase else phase

    name = f"{made.name} ({method})" if method and not made.phase else made.name
    before, after = (
        [_Pass(each.name, placed(each.phase), each.seconds) for each in idle]
        for idle in (made.idle_before, made.idle_after)
    )
    return [*before, _Pass(name, placed(made.phase), graph.seconds, graph), *after]


def _lines(passes: list[_Pass], depth: int, methods: set[str]) -> Iterator[str]:
    items, indent = _items(passes, depth, methods), "  " * (depth + 1)
    most = _MOST_LINES if depth else _MOST_PHASES
    # Where there is no room for all, the stages in which no op changed are the first to go.
    ranks = sorted(range(len(items)), key=lambda index: bool(depth) and _is_quiet(items[index]))
    shown = [
        item
        for index, item in enumerate(items)
        if index in ranks[:most] or len(items) == most + 1 or _failure(_members(item))
    ]
    for item in shown:
        yield indent + _line(item)
        # A run of phases that is printed as one line has another title, and is not opened.
        if isinstance(item, _Group) and not depth and item.title == item.passes[0].place[0]:
            yield from _lines(item.passes, 1, methods)
    if len(shown) < len(items):
        yield f"{indent}and {len(items) - len(shown):,} more"


def _items(passes: list[_Pass], depth: int, methods: set[str]) -> list[_Pass | _Group]:
    items: list[_Pass | _Group] = []
    for each in passes:
        if len(each.place) == depth:
            items += [each] if each.stage else []
            continue
        # A phase goes back and forth between its methods. Anything else that comes again is a new
        # call.
        title = each.place[depth]
        candidates = items if depth == 1 and title in methods else items[-1:]
        group = next((g for g in candidates if isinstance(g, _Group) and g.title == title), None)
        if group is None:
            items.append(group := _Group(title, []))
        group.passes.append(each)
    gathered: list[_Pass | _Group] = []
    for stem, alike in groupby(items, _stem):
        run = list(alike)
        whole = _Group(f"{stem} ×{len(run)}", [each for item in run for each in _members(item)])
        gathered += [whole] if stem and len(run) > _MOST_ALIKE else run
    return gathered


def _is_quiet(item: _Pass | _Group) -> bool:
    return isinstance(item, _Pass) and _counts(item) == _QUIET


def _stem(item: _Pass | _Group) -> str:
    numbered = isinstance(item, _Group) and re.fullmatch(r"(.+) \d+", item.title)
    return numbered[1] if numbered else ""


def _members(item: _Pass | _Group) -> list[_Pass]:
    return item.passes if isinstance(item, _Group) else [item]


def _failure(passes: list[_Pass]) -> str:
    makers = (each.stage.made_by for each in passes if each.stage and each.stage.made_by)
    failed = next((made for made in makers if made.error), None)
    first = failed.error.strip().partition("\n")[0] if failed else ""
    return f"{failed.name} failed with {shortened(first, 120)}" if failed else ""


def _line(item: _Pass | _Group) -> str:
    passes = _members(item)
    timed = [each.seconds for each in passes if each.seconds is not None]
    title, what = (
        (item.title, _tally(passes)) if isinstance(item, _Group) else (item.name, _counts(item))
    )
    time = str(Quantity(sum(timed), "s")) if timed else ""
    facts = ", ".join(filter(None, [what, time, _failure(passes)]))
    return f"{title}: {facts}" if facts else title


def _is_pass_result(stage: Graph) -> bool:
    """Tell a pass's result from a logged graph, which is in the outline too but has no time."""
    return bool(stage.made_by and (stage.seconds is not None or stage.made_by.error))


def _tally(passes: list[_Pass]) -> str:
    ran = [each for each in passes if each.stage is None or _is_pass_result(each.stage)]
    idle = sum(each.stage is None for each in ran)
    every = counted(len(ran), "pass")
    if not idle:
        return every
    return f"{every} changed nothing" if idle == len(ran) else f"{every}, {idle:,} changed nothing"


def _counts(each: _Pass) -> str:
    change = each.stage.incoming if each.stage else None
    # Linking a trace's graphs would read them, and printing should cost nothing.
    if not (change and change.linked):
        return ""
    counts = change.node_counts()
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in _KINDS if kind in counts) or _QUIET
