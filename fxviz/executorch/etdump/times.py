"""Computes time per node from an ETDump.

Each event counts once, and is never split between nodes.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import median
from typing import Any

from ...model.annotations import Annotations
from ...model.graph import Graph
from ...model.parts import Overlay, Table
from ...model.privacy import public
from ..instructions import UNLISTED, Instruction
from .events import DelegateId, DumpedRun, Timing
from .fitting import CALLS, has_control_flow

_INSIDE = "Timed inside the delegate"

# Qualcomm's delegate logs each figure as a span from 0, with any unit at the end of its name.
_QUALCOMM = "QnnBackend"
_QUALCOMM_UNIT = re.compile(r" \((us|bytes|count|cycles)\)$")
_QUALCOMM_UNITS = {"us": "ms", "bytes": "B", "count": "", "cycles": "cycles"}
_UNKNOWN_UNIT = "in the backend's own unit"


def times_of(
    graph: Graph,
    instructions: dict[int, Instruction],
    runs: Sequence[DumpedRun],
    others: Sequence[DumpedRun],
    per_ms: float,
) -> Annotations:
    """Build the time overlays and tables. `others` are the runs that only loaded a program."""
    result = Annotations("ETDump")

    def unit(instruction: int, name: DelegateId) -> tuple[str, float]:
        """Return the unit to show an event in, and the number of ticks in that unit."""
        if name is None or instructions.get(instruction, UNLISTED).name != _QUALCOMM:
            return "ms", per_ms
        found = _QUALCOMM_UNIT.search(str(name))
        shown = _QUALCOMM_UNITS[found[1]] if found else _UNKNOWN_UNIT
        return shown, 1000 if shown == "ms" else 1

    def samples(
        key: Callable[[Timing], Hashable], of: Sequence[DumpedRun] = runs
    ) -> dict[Any, list[float]]:
        """Total each key's time in each run, since an instruction in a loop runs many times."""
        found = defaultdict(list)
        for run in of:
            totals: Counter[Hashable] = Counter()
            scales = {}
            for timing in run.timings:
                totals[name := key(timing)] += timing.ticks
                scales[name] = unit(timing.instruction, timing.delegate_id)[1]
            for name, ticks in totals.items():
                if name is not None:
                    found[name].append(ticks / scales[name])
        return found

    def nodes_of(timing: Timing) -> Hashable:
        if timing.name not in CALLS or timing.delegate_id is not None:
            return None
        return instructions.get(timing.instruction, UNLISTED).nodes

    def inner_nodes(timing: Timing) -> Hashable:
        if timing.delegate_id is None or unit(timing.instruction, timing.delegate_id)[0] != "ms":
            return None
        return instructions.get(timing.instruction, UNLISTED).inner.get(timing.delegate_id) or None

    calls = samples(nodes_of)
    unplaced = calls.pop((), None)
    _add_overlay(result, Overlay("time_ms", {}, "ms"), calls, median)
    _add_overlay(
        result, Overlay("time_spread_ms", {}, "ms", "max"), calls, lambda xs: max(xs) - min(xs)
    )
    # These lie within their partition's time, so they are kept out of `time_ms`.
    _add_overlay(result, Overlay("delegate_time_ms", {}, "ms"), samples(inner_nodes), median)

    inside = defaultdict(list)
    named = samples(lambda t: None if t.delegate_id is None else (t.instruction, t.delegate_id))
    for (index, name), times in named.items():
        inside[index].append((str(name), _text(times, unit(index, name)[0])))
    for index, found in inside.items():
        holders = instructions.get(index, UNLISTED).nodes
        result.blocks += [(id, public(Table(_INSIDE, tuple(found)))) for id in holders]

    kinds = samples(lambda t: t.name if t.delegate_id is None else None, [*others, *runs])
    rows = [(f"{what} calls", _text(kinds[name])) for name, what in CALLS.items() if name in kinds]
    if unplaced:
        rows.append(("of which not matched to a node", _text(unplaced)))
        if has_control_flow(graph):
            result.warnings.append(
                public(
                    f"ETDump: {_text(unplaced)} could not be matched to a node of "
                    f"{graph.name!r}, which has branches or loops. "
                    "Add the dump to the .pte, where every instruction is a node."
                )
            )
    overheads = [
        sum(t.ticks * ((t.name == "Method::execute") - (t.name in CALLS)) for t in run.timings)
        / per_ms
        for run in runs
        if any(t.name == "Method::execute" for t in run.timings)
    ]
    if overheads:
        rows += [("framework", _text(overheads)), ("whole run", _text(kinds["Method::execute"]))]
    set_up = (name for name in kinds if "::" in name and name != "Method::execute")
    rows += [
        (f"set-up: {name}", _text(kinds[name]))
        for name in set_up
        if not name.startswith("native_call_")
    ]
    result.tables.append(
        public(Table("Time", tuple(rows), (f"{len(runs)} runs", "median (range)")))
    )
    return result


def _add_overlay(
    result: Annotations,
    overlay: Overlay,
    samples: dict[Any, list[float]],
    reduce: Callable[[list[float]], float],
) -> None:
    for ids, times in samples.items():
        # An ETRecord's instructions may share nodes. Store each time on only one of them.
        holder = next((id for id in ids if id not in overlay.values), ids[0])
        overlay.values[holder] = float(overlay.values.get(holder, 0)) + reduce(times)
        if len(ids) > 1:
            overlay.shared[holder] = tuple(
                dict.fromkeys((holder, *overlay.shared.get(holder, ()), *ids))
            )
    result.overlays.append(overlay)


def _text(figures: list[float], unit: str = "ms") -> str:
    form = ".3g" if unit == "ms" else ",.0f"
    spread = f" ({min(figures):{form}} – {max(figures):{form}})" if len(figures) > 1 else ""
    return f"{median(figures):{form}} {unit}".rstrip() + spread
