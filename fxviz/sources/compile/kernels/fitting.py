"""Finds the graph that a profiled run is of, and the event of each of its kernel calls.

A run is named by its graph's cache key, which settles it. A graph that no cache holds has no key,
so then the run's events must be the program's calls in order, with the same sizes where the profile
has them. A graph with another key was compiled apart, and order alone is too little for that.
"""

from __future__ import annotations

import re
from collections import Counter
from enum import IntEnum
from typing import Any, NamedTuple

from ....schema.graph import Graph
from .buffers import calls_op
from .placing import Lowered, Site
from .profiles import ANY_CPP_KERNEL, Event, Run
from .program import Call

# What a wrapper does between kernels: allocating, making views, aligning inputs, reading sizes.
_HOUSEKEEPING = re.compile(
    r"inductor::|aten::(empty|new_empty|as_strided|view|clone|copy_|item|_local_scalar|is_nonzero"
    r"|detach|alias|select|set_|resize_|to$|lift_fresh|record_stream|resolve_)"
)
_GENERATED = ("cpp_", "triton_")
# How many of each op's first operands Inductor hands on with their sizes unchanged.
_SIZED = {"aten::mm": 2, "aten::bmm": 2, "aten::addmm": 3, "aten::convolution": 2}


class Evidence(IntEnum):
    COMPILED_APART = 1
    ORDER = 2
    NAMES = 3
    KEY = 4


class Fit(NamedTuple):
    evidence: Evidence
    # For each event directly inside the run, the index of its site, if it has one.
    sites: tuple[int | None, ...]


def calls_in(run: Run) -> list[Event]:
    """With Python's stacks, a named kernel has two events, one inside the other."""
    return [
        event.inside[0] if event.name == ANY_CPP_KERNEL and event.inside else event
        for event in run.event.inside
    ]


def fit(run: Run, graph: Graph) -> Fit | None:
    lowered: Lowered = graph.extras[Lowered]
    events = calls_in(run)
    ordered = None if lowered.branches else _in_order(events, lowered.sites)
    if run.key == lowered.key != "None":
        return Fit(Evidence.KEY, ordered or _by_name(events, lowered.sites))
    if run.is_backward != lowered.is_backward or run.compile not in ("", compile_of(graph)):
        return None
    if lowered.branches and all(_is_known(event, lowered.sites) for event in events):
        ordered = _by_name(events, lowered.sites)
    if ordered is None:
        return None
    pairs = [
        (lowered.sites[i].call, e) for i, e in zip(ordered, events, strict=True) if i is not None
    ]
    sized = {(call.op, str(event.shapes)): (call, event) for call, event in pairs if event.shapes}
    sizes = {_has_sizes(graph, call, event.shapes) for call, event in sized.values()}
    if False in sizes:
        return None
    is_confirmed = True in sizes or any(e.name == c.name and not c.is_library for c, e in pairs)
    if lowered.key in ("", run.key):
        return Fit(Evidence.NAMES if is_confirmed else Evidence.ORDER, ordered)
    return Fit(Evidence.COMPILED_APART, ordered) if is_confirmed else None


def compile_of(graph: Graph) -> str:
    """Its compile's id without the attempt, as a profile gives it."""
    return graph.path[-1].partition("_")[0] if graph.path else ""


def _is_call(event: Event, call: Call) -> bool:
    if event.name == ANY_CPP_KERNEL:
        return call.kind == "C++"
    return event.name in (call.op, call.name)


def _is_work(event: Event) -> bool:
    if "::" in event.name:
        return not _HOUSEKEEPING.match(event.name)
    return event.name == ANY_CPP_KERNEL or event.name.startswith(_GENERATED)


def _is_known(event: Event, sites: list[Site]) -> bool:
    return not _is_work(event) or any(_is_call(event, site.call) for site in sites)


def _in_order(events: list[Event], sites: list[Site]) -> tuple[int | None, ...] | None:
    """By default a C++ kernel has no event, and a launch of a GPU's kernel may have none."""
    named = {event.name for event in events}
    kinds = {s.call.kind for s in sites if s.call.name in named and not s.call.is_library}
    kinds |= {"library", "C++"} if ANY_CPP_KERNEL in named else {"library"}
    # A C++ wrapper calls its libraries past the dispatcher, so only the ops inside have events.
    shims = [site.call for site in sites if site.call.name.startswith("aoti_torch_")]
    is_direct = bool(shims) and not all(named & {call.op, call.name} for call in shims)
    kinds -= {"library"} if is_direct else set()
    expected = [index for index, site in enumerate(sites) if site.call.kind in kinds][::-1]
    found: list[int | None] = []
    for event in events:
        if expected and _is_call(event, sites[expected[-1]].call):
            found.append(expected.pop())
        elif _is_work(event) and not (is_direct and "::" in event.name):
            return None
        else:
            found.append(None)
    return None if expected else tuple(found)


def _by_name(events: list[Event], sites: list[Site]) -> tuple[int | None, ...]:
    """Where the order says nothing, only a kernel that is called from one place can be told."""
    names = [site.call.op or site.call.name for site in sites]
    counts = Counter(names)
    places = {name: index for index, name in enumerate(names) if counts[name] == 1}
    return tuple(places.get(event.name) for event in events)


def _has_sizes(graph: Graph, call: Call, shapes: list[Any]) -> bool | None:
    """Whether the graph has this op on operands of these sizes, or None if that is unknown."""
    count = _SIZED.get(call.op, 0)
    ops = [node for node in graph.walk() if calls_op(call, node)] if count else []
    for node in ops:
        values = [graph[ref.node].outputs for _, ref in node.refs[:count]]
        own = [each[0].shape if each else None for each in values]
        # Inductor expands a bias, and gives a convolution of one dimension a second.
        pairs = [
            (mine, theirs)
            for mine, theirs in zip(own, shapes, strict=False)
            if mine is not None and isinstance(theirs, list) and len(mine) == len(theirs)
        ]
        if not pairs:
            return None
        if all(a == b or isinstance(a, str) for p in pairs for a, b in zip(*p, strict=True)):
            return True
    return False if ops else None
