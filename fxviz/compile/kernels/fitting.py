"""Matches each profiled run to a graph, and each event of the run to a kernel call.

A run's name holds its graph's cache key, which is proof of a match. An uncached graph has no key,
so the run's events must be the program's calls in order, with the same sizes if the profile has
them. A graph with a different key is from another compile, and needs matching names or sizes as
well as order.

In the replay of a CUDA graph, a library's kernels have the vendor's names. They are assigned to the
library calls that lie between the same two generated kernels.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from enum import IntEnum
from typing import Any, NamedTuple

from ...model.graph import Graph
from .buffers import calls_op
from .placing import Lowered, Site
from .profiles import ANY_CPP_KERNEL, Event, ProfiledRun
from .program import KernelCall

# What a wrapper does between kernels: allocating, making views, aligning inputs, reading sizes.
_HOUSEKEEPING = re.compile(
    r"inductor::|aten::(empty|new_empty|as_strided|view|clone|copy_|item|_local_scalar|is_nonzero"
    r"|detach|alias|select|set_|resize_|to$|lift_fresh|record_stream|resolve_)"
)
_GENERATED = ("cpp_", "triton_")
# What a library call may run on a GPU before its own kernel.
_PREPARATION = re.compile(r"mem(set|cpy)", re.IGNORECASE)
_MAY_IDLE = re.compile(r"view|reshape|set_|resize_|wait_tensor|copy_")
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


def calls_in(run: ProfiledRun) -> list[Event]:
    """List the events of a run that may be kernel calls."""
    inside = run.event.inside
    if any("BeginCapture" in event.name for event in inside):
        # The calls that a CUDA graph captures do no work until it is replayed.
        inside = [event for event in inside if event.on_device]
    calls: list[Event] = []
    for event in inside:
        # With Python's stacks, a named kernel has two events, one inside the other.
        is_wrapped = event.name == ANY_CPP_KERNEL and event.inside
        calls += event.replayed or [event.inside[0] if is_wrapped else event]
    return calls


def fit(run: ProfiledRun, graph: Graph) -> Fit | None:
    lowered: Lowered = graph.extras[Lowered]
    events = calls_in(run)
    align = _in_replay if any(event.is_replayed for event in events) else _in_order
    ordered = None if lowered.branches else align(events, lowered.sites)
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
    is_confirmed = True in sizes or any(e.name in c.names and not c.is_library for c, e in pairs)
    if lowered.key in ("", run.key):
        return Fit(Evidence.NAMES if is_confirmed else Evidence.ORDER, ordered)
    return Fit(Evidence.COMPILED_APART, ordered) if is_confirmed else None


def compile_of(graph: Graph) -> str:
    """Return the id of a graph's compile without its attempt number, as a profile spells it."""
    return graph.path[-1].partition("_")[0] if graph.path else ""


def _is_call(event: Event, call: KernelCall) -> bool:
    if event.name == ANY_CPP_KERNEL:
        return call.kind == "C++"
    return event.name in (call.op, *call.names)


def _is_work(event: Event) -> bool:
    if "::" in event.name and not event.is_replayed:
        return not _HOUSEKEEPING.match(event.name)
    return event.name == ANY_CPP_KERNEL or event.name.startswith(_GENERATED)


def _is_known(event: Event, sites: list[Site]) -> bool:
    return not _is_work(event) or any(_is_call(event, site.call) for site in sites)


def _in_order(events: list[Event], sites: list[Site]) -> tuple[int | None, ...] | None:
    """Match events to call sites in order, or return None if they do not fit.

    Kernels may have no events: by default C++ kernels have none, and GPU launches can be missing.
    """
    named = {event.name for event in events}
    kinds = {s.call.kind for s in sites if named & {*s.call.names} and not s.call.is_library}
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


def _in_replay(events: list[Event], sites: list[Site]) -> tuple[int | None, ...] | None:
    """Match a CUDA graph's events by name, and assign vendor kernels to the calls in between."""
    found: list[int | None] = [None] * len(events)
    generated = {name for site in sites if site.call.kind == "Triton" for name in site.call.names}
    start = 0
    unnamed: list[int] = []

    def share_out(end: int) -> bool:
        """Give the waiting kernels to the calls before `end`, and say whether they fit."""
        between = range(start, end)
        if any(sites[index].call.kind == "Triton" for index in between):
            return False
        calls = [index for index in between if sites[index].call.is_library]
        main = [at for at in unnamed if not _PREPARATION.match(events[at].name)]
        if len(main) < sum(sites[index].call.name.startswith("extern_") for index in calls):
            return False
        if not calls:  # The wrapper itself may fill or copy a buffer.
            return all("at::native::" in events[at].name for at in main)
        # A call may launch several kernels, so those of several calls are told apart only if
        # each has one. An op that may be a view or a wait may launch none.
        may_idle = any(_MAY_IDLE.search(sites[index].call.op) for index in calls)
        if len(calls) == 1 or (len(main) == len(calls) and not may_idle):
            for at in unnamed:
                found[at] = calls[min(bisect_left(main, at), len(calls) - 1)]
        return True

    for at, event in enumerate(events):
        is_generated = event.name in generated or event.name.startswith(_GENERATED)
        if event.is_replayed and not is_generated:
            unnamed.append(at)
        elif is_generated or _is_work(event):
            later = (i for i in range(start, len(sites)) if _is_call(event, sites[i].call))
            index = next(later, None)
            if index is None and not is_generated:  # It copies inputs, or seeds the generator.
                continue
            if index is None or not share_out(index):
                return None
            found[at], start, unnamed = index, index + 1, []
    return tuple(found) if share_out(len(sites)) else None


def _by_name(events: list[Event], sites: list[Site]) -> tuple[int | None, ...]:
    """Match events by name alone, which works only for kernels that are called from one place."""
    names = [
        (name, index)
        for index, site in enumerate(sites)
        for name in ([site.call.op] if site.call.op else site.call.names)
    ]
    counts = Counter(name for name, _ in names)
    places = {name: index for name, index in names if counts[name] == 1}
    return tuple(places.get(event.name) for event in events)


def _has_sizes(graph: Graph, call: KernelCall, shapes: list[Any]) -> bool | None:
    """Return whether the graph has this op on operands of these sizes, or None if unknown."""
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
