"""Compares the last stages of two lowerings, method by method, for a build to fail on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from ..model.change import Change
from ..model.contents import Contents
from ..model.errors import FxvizError, suggest
from ..model.graph import Graph
from .report import Delegation, delegation_of

WORDS = ("fallbacks", "partitions", "memory", "changes")


class Figures(Struct):
    """One side's. Each is None where its file cannot say."""

    partitions: int | None = None
    delegated_share: float | None = None
    fallbacks: int | None = None
    unknown: int | None = None
    planned_bytes: int | None = None


class Moved(Struct):
    """An op that falls back more often than it did, or less."""

    op: str
    origin: str
    old: int
    new: int
    reasons: list[str]


class Method(Struct):
    """A side is None where it lacks this method."""

    name: str
    old: Figures | None
    new: Figures | None
    new_fallbacks: list[Moved]
    fixed_fallbacks: list[Moved]


class LoweringDifference(Struct):
    methods: list[Method]
    # For each pair of graphs that differ: what `print(change)` gives.
    changes: list[str]
    # The words of `--fail-on` that got worse.
    failed: list[str]


def checked_words(given: Iterable[str]) -> list[str]:
    words = [word.strip() for each in given for word in each.split(",")]
    for word in words:
        if word not in WORDS:
            raise FxvizError(
                f"--fail-on does not know {word!r}. Use {', '.join(WORDS)}.{suggest(word, WORDS)}"
            )
    return list(dict.fromkeys(words))


def difference(
    old: Contents, new: Contents, changes: list[Change], fail_on: list[str]
) -> LoweringDifference:
    """`changes` join the two sides. Raises FxvizError for a word that the files cannot answer."""
    olds, news = _last_stages(old), _last_stages(new)
    if len(olds) == len(news) == 1:
        olds = dict(zip(news, olds.values(), strict=True))
    methods = [_method(name, olds.get(name), news.get(name)) for name in {**news, **olds}]
    texts = [str(change) for change in changes if set(change.counts()) - {"kept"}]
    texts += [
        f"{m.name}: only in the {'old' if m.old else 'new'} file"
        for m in methods
        if not (m.old and m.new)
    ]
    failed = [w for w in fail_on if (bool(texts) if w == "changes" else _got_worse(w, methods))]
    return LoweringDifference(methods, texts, failed)


def _last_stages(contents: Contents) -> dict[str, Graph]:
    """A trace has no last stage, and no lowering."""
    leaves = (graph for graph in contents.graphs if not graph.outgoing and not contents.outline)
    by_status = sorted(leaves, key=lambda graph: any(n.status for n in graph.by_id.values()))
    return {"/".join(graph.path): graph for graph in by_status}


def _method(name: str, old: Graph | None, new: Graph | None) -> Method:
    reports = [delegation_of(graph) if graph else None for graph in (old, new)]
    before, after = (_figures(report) if report else None for report in reports)
    if any(side and side.fallbacks is None for side in (before, after)):
        return Method(name, before, after, [], [])
    # By name and not by overload, since emitting turns each op into its `out` form.
    fallen = [[(f.nodes[0].look.label, f) for f in r.fallbacks] if r else [] for r in reports]
    was, now = (Counter(op for op, f in side for _ in f.nodes) for side in fallen)

    def moved(op: str, side: int) -> Moved:
        own = [each for label, each in fallen[side] if label == op]
        reasons = list(dict.fromkeys(reason for each in own for reason in each.reasons))
        return Moved(op, own[0].origin, was[op], now[op], reasons)

    return Method(
        name, before, after, [moved(op, 1) for op in now - was], [moved(op, 0) for op in was - now]
    )


def _figures(report: Delegation) -> Figures:
    plan = getattr(report.graph.summary.get("Memory plan"), "rows", None)
    arenas = [row[1] for row in plan or () if row[0].startswith("arena")]
    planned = None if plan is None else sum(int("".join(filter(str.isdigit, a))) for a in arenas)
    total = report.total
    if not sum(total) and not report.partitions:
        return Figures(planned_bytes=planned)
    share = total.delegated / sum(total) if sum(total) and not total.unknown else None
    return Figures(report.partitions, share, total.fallback + total.partial, total.unknown, planned)


def _got_worse(word: str, methods: list[Method]) -> bool:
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
            # An op whose fate the new file does not record may have fallen back.
            unknown = [side.unknown or 0 if side else 0 for side in (method.old, method.new)]
            worse |= bool(method.new_fallbacks) or unknown[1] > unknown[0]
        else:
            worse |= values[1] > values[0]
    return worse
