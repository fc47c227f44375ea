"""Compares the last stages of two lowerings, method by method."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct

from ..cost.memory import planned_bytes
from ..delegation.report import Delegation, delegation_of
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..report import Cell, Name, Quantity, Report, Rows

WORDS = ("fallbacks", "partitions", "memory")
_UNPLACED = "ops that cannot be placed in or outside a delegate"


class Figures(Struct):
    """The figures of one lowered method. Each is None where its file does not record it."""

    partitions: int | None = None
    delegated_share: float | None = None
    fallbacks: int | None = None
    unknown: int | None = None
    planned_bytes: int | None = None


class FallbackChange(Struct):
    """An op that falls back more often than it did, or less."""

    op: str
    origin: str
    old: int
    new: int
    reasons: list[str]


class MethodDifference(Struct):
    """One method in both files. `old` or `new` is None if that file lacks it."""

    name: str
    old: Figures | None
    new: Figures | None
    new_fallbacks: list[FallbackChange]
    fixed_fallbacks: list[FallbackChange]


def method_report(method: MethodDifference) -> Report | None:
    def cells(side: Figures) -> dict[str, Cell]:
        share, size = side.delegated_share, side.planned_bytes
        return {
            "partitions": side.partitions,
            "ops delegated": None if share is None else Quantity(share, "share"),
            "fallbacks": side.fallbacks,
            _UNPLACED: side.unknown,
            "planned memory": None if size is None else Quantity(size, "B"),
        }

    def line(what: str, each: FallbackChange) -> Cell:
        origin = (", from ", Name(each.origin)) if each.origin != each.op else ()
        why = tuple((" ", Name(reason)) for reason in each.reasons)
        return what, Name(each.op), origin, ", ", each.old, " -> ", each.new, ".", why

    old, new = (cells(side) if side else {} for side in (method.old, method.new))
    rows = [
        (label, old.get(label, "absent"), new.get(label, "absent"))
        for label in old or new
        if {old.get(label), new.get(label)} - {None, 0 if label == _UNPLACED else None}
    ]
    moves = [line("new fallback: ", each) for each in method.new_fallbacks]
    moves += [line("fixed: ", each) for each in method.fixed_fallbacks]
    table = Rows(rows, ("", "old", "new"), line="{}: {} -> {}")
    return Report((Name(method.name), ":"), [table, *moves]) if rows else None


def method_differences(old: Contents, new: Contents) -> list[MethodDifference]:
    olds, news = _last_stages(old), _last_stages(new)
    if len(olds) == len(news) == 1:
        olds = dict(zip(news, olds.values(), strict=True))
    return [_method(name, olds.get(name), news.get(name)) for name in {**news, **olds}]


def _last_stages(contents: Contents) -> dict[str, Graph]:
    """Map each method's name to its last stage. A torch.compile trace has none."""
    leaves = (graph for graph in contents.graphs if not graph.outgoing and not contents.outline)
    by_status = sorted(leaves, key=lambda graph: any(n.status for n in graph.by_id.values()))
    return {"/".join(graph.path): graph for graph in by_status}


def _method(name: str, old: Graph | None, new: Graph | None) -> MethodDifference:
    reports = [delegation_of(graph) if graph else None for graph in (old, new)]
    before, after = (_figures(report) if report else None for report in reports)
    if any(side and side.fallbacks is None for side in (before, after)):
        return MethodDifference(name, before, after, [], [])
    # By name and not by overload, since emitting turns each op into its `out` form.
    fallen = [[(f.nodes[0].look.label, f) for f in r.fallbacks] if r else [] for r in reports]
    was, now = (Counter(op for op, f in side for _ in f.nodes) for side in fallen)

    def moved(op: str, side: int) -> FallbackChange:
        own = [each for label, each in fallen[side] if label == op]
        reasons = list(dict.fromkeys(reason for each in own for reason in each.reasons))
        return FallbackChange(op, own[0].origin, was[op], now[op], reasons)

    return MethodDifference(
        name, before, after, [moved(op, 1) for op in now - was], [moved(op, 0) for op in was - now]
    )


def _figures(report: Delegation) -> Figures:
    total, planned = report.total, planned_bytes(report.graph)
    if not sum(total) and not report.partitions:
        return Figures(planned_bytes=planned)
    share = total.delegated / sum(total) if sum(total) and not total.unknown else None
    return Figures(report.partitions, share, total.fallback + total.partial, total.unknown, planned)


def got_worse(word: str, methods: list[MethodDifference]) -> bool:
    field = "planned_bytes" if word == "memory" else word
    need = (
        "a memory plan, which a .pte has, and a stage from after to_executorch()"
        if word == "memory"
        else "a lowered program, such as a .pte, an ETRecord or a saved recording"
    )
    if not any(each.old and each.new for each in methods):
        raise FxvizError(f"--fail-on {word} needs a method that both files have, with {need}.")
    # A constant method, or an ETRecord's extra graph, has no figures on either side.
    lowered = [
        each
        for each in methods
        if any(side and getattr(side, field) is not None for side in (each.old, each.new))
    ]
    worse = False
    for method in lowered if any(each.old and each.new for each in lowered) else methods:
        values = [getattr(side, field) if side else 0 for side in (method.old, method.new)]
        if None in values:
            which = "old" if values[0] is None else "new"
            raise FxvizError(
                f"--fail-on {word} cannot be answered for {method.name!r} in the {which} file. "
                f"It needs {need}."
            )
        if word == "fallbacks":
            # An op whose status the new file does not record may have fallen back.
            unknown = [side.unknown or 0 if side else 0 for side in (method.old, method.new)]
            worse |= bool(method.new_fallbacks) or unknown[1] > unknown[0]
        else:
            worse |= values[1] > values[0]
    return worse
